// Package state is how a gear's dynamic components differ from its scenario. It is stored as JSON.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/dynamic/posted"
)

const (
	format = 1
	// maxBytes bounds all that is posted to one gear.
	maxBytes = 4 << 20
)

// ErrFull refuses a post that would make the state too large.
var ErrFull = hint.New("all that is posted to one gear may take "+humanize.IBytes(maxBytes), "delete the inputs that have stopped")

// ErrNotStored is in the error of a change that the supervisor could not put on disk.
var ErrNotStored = errors.New("the change could not be stored")

// A Record is what has happened to one id. The zero one says that nothing has.
type Record struct {
	// Config is the YAML that was posted. Without it, the member is the scenario's.
	Config string `json:"config,omitempty"`
	// Posted tells one post of a config from the next.
	Posted int64 `json:"posted,omitempty"`
	// Over is the digest of what the scenario had for the id.
	Over     string `json:"over,omitempty"`
	Deleted  bool   `json:"deleted,omitempty"`
	Finished bool   `json:"finished,omitempty"`
	// Cursors holds the kept values of an input's files when its worker was last drained.
	Cursors map[string][]byte `json:"cursors,omitempty"`
	// Progress is what releases without Cursors saved in their place.
	Progress Progress `json:"progress,omitzero"`
}

// Progress is how many batches of some files, from where the cursors stand, are settled.
type Progress struct {
	Files   string `json:"files"`
	Batches int64  `json:"batches"`
}

func (r Record) isZero() bool {
	return r.Config == "" && !r.Deleted && !r.Finished && len(r.Cursors) == 0 && r.Progress.Batches == 0
}

type document struct {
	Format int `json:"format"`
	// Sets holds records by the component's URL path, and then by id.
	Sets map[string]map[string]Record `json:"sets"`
}

// A Store is a gear's records. One goroutine at a time may use it.
type Store struct {
	document
	dynamics []*analyse.Dynamic
	write    func([]byte) error
	// Outdated is set if the scenario has overruled some of what Open was given.
	Outdated bool
}

// Open reads what write has last put on disk, if anything.
func Open(saved []byte, dynamics []*analyse.Dynamic, write func([]byte) error) (*Store, error) {
	s := &Store{document: document{Format: format}, dynamics: dynamics, write: write}
	var err error
	if len(saved) > 0 {
		err = json.Unmarshal(saved, &s.document)
	}
	switch {
	case s.Format != format:
		return nil, hint.Wrap(fmt.Errorf("what was posted to the gear is saved in format %d, and this release reads %d", s.Format, format),
			"run the release that saved it, or use another state directory")
	case err != nil:
		return nil, fmt.Errorf("what was posted to the gear cannot be read: %w", err)
	case s.Sets == nil:
		s.Sets = map[string]map[string]Record{}
	}
	for _, d := range dynamics {
		s.followPrefix(d)
		// The later word stands: the scenario's, if it has changed the member since.
		maps.DeleteFunc(s.Sets[d.Base], func(id string, r Record) bool {
			now := posted.Digest(d.Configured[id])
			overruled := slices.Contains(d.Fixed, id) || (r.Over != now && (now != "" || r.Config == ""))
			s.Outdated = s.Outdated || overruled
			return overruled
		})
	}
	return s, nil
}

// followPrefix lets a gear's only dynamic input, or output, keep its members when its prefix changes.
func (s *Store) followPrefix(d *analyse.Dynamic) {
	bases := slices.DeleteFunc(slices.Collect(maps.Keys(s.Sets)), func(base string) bool { return path.Base(base) != path.Base(d.Base) })
	hasSibling := slices.ContainsFunc(s.dynamics, func(other *analyse.Dynamic) bool { return other != d && other.Sort == d.Sort })
	if len(bases) == 1 && bases[0] != d.Base && !hasSibling {
		s.Sets[d.Base], s.Outdated = s.Sets[bases[0]], true
		delete(s.Sets, bases[0])
	}
}

// Records returns those of d by id. They are not to be changed.
func (s *Store) Records(d *analyse.Dynamic) map[string]Record { return s.Sets[d.Base] }

// Save replaces some records of d, on disk first.
func (s *Store) Save(d *analyse.Dynamic, changed map[string]Record) error {
	next := document{Format: format, Sets: maps.Clone(s.Sets)}
	// Every set is named, so that one that is removed later is not taken for one that has changed its prefix.
	for _, other := range s.dynamics {
		if next.Sets[other.Base] == nil {
			next.Sets[other.Base] = map[string]Record{}
		}
	}
	records, posts := maps.Clone(next.Sets[d.Base]), false
	for id, r := range changed {
		delete(records, id)
		if !r.isZero() {
			posts = posts || (r.Config != "" && r.Posted != s.Sets[d.Base][id].Posted)
			r.Over = posted.Digest(d.Configured[id])
			records[id] = r
		}
	}
	next.Sets[d.Base] = records
	text, _ := json.Marshal(next) // It is text and numbers.
	if posts && len(text) > maxBytes {
		return ErrFull
	}
	if err := s.write(text); err != nil {
		return fmt.Errorf("%w: %w", ErrNotStored, err)
	}
	s.document = next
	return nil
}
