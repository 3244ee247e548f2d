package sink

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
)

// A message is answered once all its sliding windows are written. Its replay must not come into those that were, or
// they would be written again with only some of their messages. So the supervisor is told of each.

// slidePrefix tells such a note from the progress of a dead letter.
const slidePrefix = "slid"

// A slide is one delivery's way through its windows.
type slide struct {
	of *job.Job
	// writing counts its windows that are on their way.
	writing int
	// stopped is set by a refusal. withdrawn is too, if that will be retried.
	stopped, withdrawn bool
	// latest is the end of the last that it was let go in.
	latest time.Time
}

// newSlide returns nil for a message that a replay would not bring again as it is.
func newSlide(msg *service.Message) *slide {
	j := job.Whole(msg)
	if j == nil || (j.Input.Progress != nil && !bytes.HasPrefix(j.Input.Progress, []byte(slidePrefix))) {
		return nil
	}
	return &slide{of: j}
}

func slideNote(written, at time.Time) []byte {
	note := binary.BigEndian.AppendUint64([]byte(slidePrefix), uint64(written.UnixNano()))
	return binary.BigEndian.AppendUint64(note, uint64(at.UnixNano()))
}

// slidTo returns the end of the last window that was written with msg, and its timestamp then.
func slidTo(msg *service.Message) (written, at time.Time, ok bool) {
	j := job.Of(msg)
	if j == nil {
		return written, at, false
	}
	note, ok := bytes.CutPrefix(j.Input.Progress, []byte(slidePrefix))
	if !ok || len(note) != 16 {
		return written, at, false
	}
	return time.Unix(0, int64(binary.BigEndian.Uint64(note))), time.Unix(0, int64(binary.BigEndian.Uint64(note[8:]))), true
}

// wrote takes the outcome of a window's write, before its members' own writes hear of it.
func (w *windows) wrote(members []member, refusals []error) {
	withdraws := false
	for i, m := range members {
		s := m.slide
		if s == nil {
			continue
		}
		s.writing--
		if refusals != nil && refusals[i] != nil {
			s.stopped, s.withdrawn = true, s.withdrawn || !job.IsFinal(refusals[i])
			withdraws = withdraws || s.withdrawn
		}
		if s.writing == 0 && !s.stopped && !s.of.Failed() {
			w.env.Rules.Memos.Progress(s.of, slideNote(s.latest, m.at))
		}
	}
	if withdraws {
		w.withdraw()
	}
}

// withdraw takes the members of a refused window out of the later ones, so that all of it is retried together.
func (w *windows) withdraw() {
	w.open = slices.DeleteFunc(w.open, func(open *window) bool {
		open.members = slices.DeleteFunc(open.members, func(m member) bool {
			isWithdrawn := m.slide != nil && m.slide.withdrawn
			if isWithdrawn {
				m.write.End()
			}
			return isWithdrawn
		})
		return len(open.members) == 0
	})
}
