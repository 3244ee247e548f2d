package view

import (
	"maps"
	"reflect"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
)

// RecentMeta remembers the metadata of a few outputs. A gear tends to set the same few values again and again, and outputs
// that share one map are quicker to make, measure and send. The zero value is ready, for one goroutine at a time.
type RecentMeta struct {
	made [4]madeMeta
	next int
	// edits is memory for those of the output in hand.
	edits []edit
}

// madeMeta is what some edits made of a delivery's metadata.
type madeMeta struct {
	from, result map[string]string
	edits        []edit
}

type edit struct {
	key, value string
	deletes    bool
}

// editsOf appends how msg's metadata differs from a delivery's, of which it was shown only what the gear can see.
func (v *View) editsOf(edits []edit, msg *service.Message, item *proto.Item) []edit {
	if v.Sight.SetsMeta() && len(item.Meta) > 0 {
		for key := range item.Meta {
			if _, kept := msg.MetaGetMut(key); !kept && v.Sight.SeesMeta(key) {
				edits = append(edits, edit{key: key, deletes: true})
			}
		}
	}
	_ = msg.MetaWalk(func(key, value string) error {
		if before, had := item.Meta[key]; !had || before != value {
			edits = append(edits, edit{key: key, value: value})
		}
		return nil
	})
	if err := msg.GetError(); err != nil {
		edits = slices.DeleteFunc(edits, func(e edit) bool { return e.key == proto.MetaError })
		edits = append(edits, edit{key: proto.MetaError, value: err.Error()})
	}
	return edits
}

// edited returns a copy of meta with the edits, or nil if there are none.
func edited(meta map[string]string, edits []edit) map[string]string {
	if len(edits) == 0 {
		return nil
	}
	result := make(map[string]string, len(meta)+1)
	maps.Copy(result, meta)
	for _, e := range edits {
		if e.deletes {
			delete(result, e.key)
		} else {
			result[e.key] = e.value
		}
	}
	return result
}

// edited is as the function of that name, but may return a map that it has returned before.
func (r *RecentMeta) edited(meta map[string]string, edits []edit) map[string]string {
	if len(edits) == 0 || len(edits) > mostEdits {
		return edited(meta, edits)
	}
	for i := range r.made {
		if m := &r.made[i]; isOneMap(m.from, meta) && sameEdits(m.edits, edits) {
			return m.result
		}
	}
	m := &r.made[r.next]
	r.next = (r.next + 1) % len(r.made)
	*m = madeMeta{from: meta, result: edited(meta, edits), edits: append(m.edits[:0], edits...)}
	return m.result
}

// mostEdits bounds the cost of sameEdits.
const mostEdits = 8

// sameEdits ignores their order, as no list has a key twice.
func sameEdits(a, b []edit) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(e edit) bool { return !slices.Contains(b, e) })
}

func isOneMap(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}
