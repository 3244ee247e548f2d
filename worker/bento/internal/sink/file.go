package sink

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
)

const (
	// openFiles is how many files one output keeps open.
	openFiles = 64
)

// File is the file output. It makes one write to each file in each turn, and follows a path whose file is moved.
type File struct {
	env *Env
	// path is nil where fixed is the only one.
	path  *service.InterpolatedString
	fixed string
	// suffix ends each message that lacks it. With replaces, each message is a whole file.
	suffix               []byte
	replaces, keepsOrder bool
	// stdout takes what has a path that names it.
	stdout *Port
	sent   sentCounters
	errors Counter

	files map[string]*file
	// dirty holds those with something to write.
	dirty []*file
}

type file struct {
	paths.Appender
	buffer []byte
	// inputs has the ID behind each record, and followers counts the records that begin no batch.
	inputs    []proto.UUID
	followers int
	waiting   []func(refusal error)
	latch     latch
}

// Plain reports whether it appends to one file, so that Append may be used.
func (f *File) Plain() bool { return f.path == nil && !f.replaces }

// Write implements Sink.
func (f *File) Write(batch service.MessageBatch, done Done) {
	g := NewGather(len(batch), done)
	defer g.End()
	for i, msg := range batch {
		path, err := f.pathOf(batch, i)
		body, _ := msg.AsBytes()
		switch {
		case err != nil:
			g.Refuse(i, job.Final(fmt.Errorf("path interpolation error: %w", err)))
		case f.files[path] == nil && f.path != nil && paths.IsStdout(path):
			f.print(g, i, msg)
		case f.replaces:
			g.Refuse(i, f.count(1, oneIf(i == 0), replace(path, body)))
		default:
			to := f.open(path)
			f.add(to, inputOf(msg), body)
			to.followers += oneIf(i > 0)
			g.Add()
			to.waiting = append(to.waiting, func(refusal error) {
				g.Refuse(i, refusal)
				g.End()
			})
		}
	}
}

// Append takes a body of the input with the given ID, for a Plain file. Then tells what has become of it.
func (f *File) Append(id proto.UUID, body []byte) { f.add(f.open(f.fixed), id, body) }

// Then calls done once all that has been appended so far is written, or refused.
func (f *File) Then(done func(refusal error)) {
	to := f.open(f.fixed)
	if len(to.inputs) == 0 {
		done(nil)
		return
	}
	to.waiting = append(to.waiting, done)
}

func (f *File) pathOf(batch service.MessageBatch, index int) (string, error) {
	if f.path == nil {
		return f.fixed, nil
	}
	// As in the engine, each message is a batch of its own to the path.
	path, err := f.path.TryString(batch[index])
	return filepath.Clean(path), err
}

func (f *File) print(g *Gather, index int, msg *service.Message) {
	if f.stdout == nil {
		g.Refuse(index, hint.New("the path has come to name standard output, which the gear was not started with", "use a stdout output"))
		return
	}
	g.write(f.stdout, share{batch: service.MessageBatch{msg}, indexes: []int{index}})
}

func replace(path string, body []byte) error {
	file, err := paths.Create(path, os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(body)
	return errors.Join(err, file.Close())
}

func (f *File) open(path string) *file {
	if f.files[path] == nil {
		f.files[path] = &file{Appender: paths.Appender{Path: path, Delimiter: f.suffix, Starts: f.env.Starts}}
	}
	return f.files[path]
}

func (f *File) add(to *file, id proto.UUID, body []byte) {
	if len(to.inputs) == 0 {
		if f.dirty == nil {
			f.env.Loop.Defer(f.flush)
		}
		f.dirty = append(f.dirty, to)
	}
	to.inputs = append(to.inputs, id)
	to.buffer = append(to.buffer, body...)
	if !bytes.HasSuffix(body, f.suffix) {
		to.buffer = append(to.buffer, f.suffix...)
	}
}

func (f *File) flush() {
	dirty := f.dirty
	f.dirty = nil
	for _, to := range dirty {
		refusal, waiting := f.writeOut(to), to.waiting
		to.inputs, to.followers, to.buffer, to.waiting = to.inputs[:0], 0, to.buffer[:0], nil
		if cap(to.buffer) > 4<<20/len(f.files) {
			to.buffer = nil // One huge message must not pin its size for ever.
		}
		if len(f.files) > openFiles {
			_ = to.Close() // All has been written.
			delete(f.files, to.Path)
		}
		for _, done := range waiting {
			done(refusal)
		}
	}
}

func (f *File) writeOut(to *file) error {
	if to.latch.holdsBack(to.inputs) {
		return job.ErrUntried
	}
	// A write that blocks, as to a pipe that nobody reads, is a wait and not a hang.
	f.env.Watch.Writing(f, true)
	defer f.env.Watch.Writing(f, false)
	refusal := f.count(len(to.inputs), len(to.inputs)-to.followers, to.Append(to.buffer))
	if refusal != nil && f.keepsOrder {
		to.latch.close(to.inputs)
	}
	return refusal
}

// count notes the end of a write, and returns its refusal.
func (f *File) count(records, batches int, err error) error {
	if err == nil {
		f.sent.add(records, batches)
		f.env.Watch.Wrote(records, true)
		return nil
	}
	f.errors.Incr(1)
	refusal := job.Placed{Err: err, At: "output.file: " + err.Error()}
	if f.path != nil {
		refusal.At = job.Where(err) // The path may be made of the payload.
	}
	f.env.Watch.Refused(refusal)
	return refusal
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

func (f *File) close() {
	for _, to := range f.files {
		_ = to.Close() // All has been written.
	}
}
