package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// ErrInterrupted is wrapped by the error of a job that was stopped before its end.
var ErrInterrupted = errors.New("the job was stopped before its end")

// decide says what a run makes of the record that an earlier one left, given its outputs as they are now. With no
// notice and no error there is nothing to resume. Only a job is refused: a service must come up by itself.
func decide(left *record, l *layout, now outputs) (notice, refusal error) {
	if left.isEmpty() {
		return nil, nil
	}
	stored := left.stored()
	startOver := "start over with --from-start"
	if stored > 0 {
		startOver += ", which discards " + count(stored, "stored message")
	}
	if l.job && (left.hasRead() || stored > 0) { // Otherwise it has only places of a service, which a job has no use for.
		if problem, cure := obstacle(left, l, now); problem != "" {
			return nil, hint.New("cannot resume the unfinished job: "+problem, cure+", or "+startOver)
		}
	}
	parts := l.places(left, "goes on")
	if stored > 0 {
		parts = append(parts, "first comes the input that the last run stored ("+count(stored, "message")+")")
	} else if len(parts) == 0 {
		return nil, nil
	}
	parts = append(parts, l.startsOver()...)
	return hint.New("resuming: "+strings.Join(parts, "; "), "if that is not what you want, "+startOver), nil
}

// obstacle says why the rest of a job would not fit what its earlier runs have written, if so.
func obstacle(left *record, l *layout, now outputs) (problem, cure string) {
	if left.Scenario != l.fingerprint && left.Scenario != anyScenario {
		return "the scenario has changed since it was stopped", "undo the change"
	}
	for _, name := range l.resuming {
		values, dir := left.Gears[name].Values, l.dirs[name]
		if path, earlierDir, found := cursor.Displaced(values, dir); found {
			return fmt.Sprintf("it ran in %q, and from here %q is not the same file", earlierDir, path), "run it from that directory"
		}
		if path, found := cursor.Missing(values, dir); found {
			return fmt.Sprintf("the input file %q is gone, and had not been read to its end", path), "put it back"
		}
	}
	for _, path := range slices.Sorted(maps.Keys(now.Files)) {
		if has, had := now.Files[path], left.Outputs.Files[path]; has < had {
			return shorter(fmt.Sprintf("the output file %q", path), has, had), "restore the file"
		}
	}
	switch has, had := now.Stdout, left.Outputs.Stdout; {
	case has == nil || had == nil || has.Length >= had.Length:
		return "", ""
	case has.Inode != had.Inode:
		return fmt.Sprintf("stdout is redirected to another file than the one that has its first %d bytes", had.Length), "append to that one with >>"
	default:
		return shorter("the file that stdout is redirected to", has.Length, had.Length), "> empties a file, so restore it from a copy and use >>"
	}
}

func shorter(what string, has, had int64) string {
	return fmt.Sprintf("%s is shorter than the job left it (%d bytes, and it had %d)", what, has, had)
}

// places says where the record has each of the sources that resume.
func (l *layout) places(r *record, verb string) (parts []string) {
	for _, name := range l.resuming {
		if values := r.Gears[name].Values; cursor.HasRead(values) {
			parts = append(parts, fmt.Sprintf("gear %q %s %s", name, verb, cursor.Describe(values)))
		}
	}
	for _, name := range l.mayTail {
		if where := cursor.DescribeTails(r.Gears[name].Values); where != "" {
			parts = append(parts, fmt.Sprintf("gear %q %s %s", name, verb, where))
		}
	}
	return parts
}

func (l *layout) startsOver() (parts []string) {
	for _, name := range l.startingOver {
		parts = append(parts, fmt.Sprintf("gear %q starts over, since only file and csv inputs, alone or in a broker, batched or sequence, can resume", name))
	}
	return parts
}

// interruption is the error of a job that was stopped, and has left the given record. halt is what cut its drain short, or nil.
func interruption(left *record, l *layout, halt error) error {
	parts, cure := l.places(left, "stands"), "run it again to go on from there, or add --from-start to start over"
	if stored := left.stored(); stored > 0 {
		parts = append(parts, "stored "+count(stored, "message")+" for the next run")
	}
	parts = append(parts, l.startsOver()...)
	if left.isEmpty() {
		cure = "run it again; it starts over, and repeats what it has written"
	}
	if len(parts) == 0 {
		parts = []string{"it has no place to go on from"}
	}
	err := ErrInterrupted
	if halt != nil {
		err = fmt.Errorf("%w (%w)", err, halt)
	}
	return hint.Wrap(fmt.Errorf("%w: %s", err, strings.Join(parts, "; ")), cure)
}

func count(n int, noun string) string { return english.Plural(n, noun, "") }
