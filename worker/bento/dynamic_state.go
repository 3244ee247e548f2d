package bento

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

const (
	stateFormat = 1
	// maxState bounds all that is saved for one gear.
	maxState = 4 << 20
)

// savedState is how a gear's dynamic components differ from its scenario. It is stored as JSON.
type savedState struct {
	Format int `json:"format"`
	// Sets holds records by the component's URL path, and then by id.
	Sets map[string]map[string]record `json:"sets"`
	// outdated is set if the scenario has overruled some of what is on disk.
	outdated bool
}

// record is what has happened to one id.
type record struct {
	// Config is the YAML that was posted. Without it, the member is the scenario's.
	Config string `json:"config,omitempty"`
	// Posted tells one post of a config from the next.
	Posted int64 `json:"posted,omitempty"`
	// Over is the digest of what the scenario had for the id.
	Over     string `json:"over,omitempty"`
	Deleted  bool   `json:"deleted,omitempty"`
	Finished bool   `json:"finished,omitempty"`
	// Progress is that of a file input when its worker was last drained.
	Progress progress `json:"progress,omitzero"`
}

func loadState(saved []byte, dynamics []*config.Dynamic) (savedState, error) {
	state := savedState{Format: stateFormat, Sets: map[string]map[string]record{}}
	if len(saved) == 0 {
		return state, nil
	}
	if err := json.Unmarshal(saved, &state); state.Format != stateFormat {
		return state, hint.Wrap(fmt.Errorf("what was posted to the gear is saved in format %d, and this release reads %d", state.Format, stateFormat),
			"run the release that saved it, or use another state directory")
	} else if err != nil {
		return state, fmt.Errorf("what was posted to the gear cannot be read: %w", err)
	}
	for _, d := range dynamics {
		state.followPrefix(d, dynamics)
		// The later word stands: the scenario's, if it has changed the member since.
		maps.DeleteFunc(state.Sets[d.Base], func(id string, r record) bool {
			now := digest(d.Configured[id])
			overruled := slices.Contains(d.Fixed, id) || (r.Over != now && (now != "" || r.Config == ""))
			state.outdated = state.outdated || overruled
			return overruled
		})
	}
	return state, nil
}

// followPrefix lets a gear's only dynamic input, or output, keep its members when its prefix changes.
func (s *savedState) followPrefix(d *config.Dynamic, all []*config.Dynamic) {
	bases := slices.DeleteFunc(slices.Collect(maps.Keys(s.Sets)), func(base string) bool { return path.Base(base) != path.Base(d.Base) })
	hasSibling := slices.ContainsFunc(all, func(other *config.Dynamic) bool { return other != d && other.Sort == d.Sort })
	if len(bases) == 1 && bases[0] != d.Base && !hasSibling {
		s.Sets[d.Base], s.outdated = s.Sets[bases[0]], true
		delete(s.Sets, bases[0])
	}
}

// digest does not depend on how a config is laid out.
func digest(member *yaml.Node) string {
	if member == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(mustJSON(jsonValue(member))))
}

// save replaces some records of a set, on disk first. A zero record removes its id. The caller holds d.changing.
func (d *dynamics) save(set *memberSet, changed map[string]record) error {
	next := savedState{Format: stateFormat, Sets: maps.Clone(d.saved.Sets)}
	// Every set is named, so that one that is removed later is not taken for one that has changed its prefix.
	for _, other := range d.sets {
		if next.Sets[other.Base] == nil {
			next.Sets[other.Base] = map[string]record{}
		}
	}
	records, posts := maps.Clone(next.Sets[set.Base]), false
	for id, r := range changed {
		if delete(records, id); r != (record{}) {
			posts = posts || r.Posted != d.saved.Sets[set.Base][id].Posted && r.Config != ""
			r.Over = digest(set.Configured[id])
			records[id] = r
		}
	}
	next.Sets[set.Base] = records
	text := mustJSON(next)
	if posts && len(text) > maxState {
		return hint.Wrap(refuse(http.StatusInsufficientStorage, "all that is posted to one gear may take %s", humanize.IBytes(maxState)),
			"delete the inputs that have stopped")
	}
	<-d.gear.ready
	if err := d.gear.session.Save(text); err != nil {
		return refuse(http.StatusInternalServerError, "the change could not be stored: %v", err)
	}
	d.saved = next
	return nil
}

// note saves what no caller is waiting for.
func (d *dynamics) note(set *memberSet, changed map[string]record) {
	if err := d.save(set, changed); err != nil {
		d.gear.log.out.Error().Msgf("the next worker may read an input again: %v", err)
	}
}

// dropOutdated keeps what the scenario has overruled from coming back with a later edit.
func (d *dynamics) dropOutdated() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.note(d.sets[0], nil)
}
