package sink

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
	"github.com/gearbox-project/gearbox/worker/bento/internal/job"
	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// guarded is a leaf behind its guard.
type guarded struct {
	Sink
	leaf Sink
}

// Leaf returns the output that s is if only a guard stands before it, and otherwise nil.
func Leaf(s Sink) Sink {
	g, _ := s.(guarded)
	return g.leaf
}

func (t *Tree) guardedLeaf(c tree.Component, at Place) (_ Sink, err error) {
	leaf := t.shared[c.Path]
	// Only a resource is one output wherever it is used. Each of a broker's copies is another.
	if leaf == nil || !strings.HasPrefix(c.Path, "output_resources.") {
		if leaf, err = t.leaf(c); err != nil {
			return nil, err
		}
		t.shared[c.Path] = leaf
	}
	// Where another output takes what this one refuses, each write is to have its chance here first.
	if ordered, ok := leaf.(interface{ giveUpOrder() }); ok && at.caught {
		ordered.giveUpOrder()
	}
	entry := t.WhileOpen(Func(func(batch service.MessageBatch, done Done) {
		job.Arrive(batch)
		leaf.Write(batch, done)
	}))
	if !at.exempt {
		entry = t.env.Guard(entry)
	}
	return guarded{Sink: entry, leaf: leaf}, nil
}

func (t *Tree) leaf(c tree.Component) (Sink, error) {
	e := t.env
	if port := e.PortOf(c); port != "" {
		return &Port{env: e, name: port, sent: e.sentBy(c)}, nil
	}
	switch c.Kind {
	case "stdout":
		return e.stdout(c)
	case "file":
		return t.file(c)
	case "drop", "sync_response":
		sent := e.sentBy(c)
		return Func(func(batch service.MessageBatch, done Done) {
			write, written := NewGather(len(batch), done), len(batch)
			if c.Kind == "sync_response" {
				job.Respond(batch, func(index int, why error) {
					written--
					write.Refuse(index, job.Final(why))
				})
			}
			if written > 0 {
				sent.add(written, 1)
				e.Watch.Wrote(written, c.Kind != "drop")
			}
			write.End()
		}), nil
	}
	node := tree.Clone(c.Node)
	tree.Remove(node, "processors")
	if policy, _ := c.BatchPolicy(); policy != nil {
		tree.Remove(tree.Get(node, c.Kind), "batching")
	}
	l := &leaf{tree: t, path: c.Path, fields: interpolated(node), sent: map[*write]bool{}, room: analyse.InFlight(c)}
	if linked.Outputs[c.Kind].Coalesces && !analyse.AnyBloblang(node, blobl.Facts.UsesBatch) {
		l.coalesces, l.room = true, 1
	}
	l.keepsOrder = l.room == 1
	var err error
	if l.output, err = e.Builder.Output(c.Path, node); err != nil {
		return nil, err
	}
	t.leaves = append(t.leaves, l)
	return l, nil
}

// Suffix returns what a codec puts after each message.
func Suffix(codec string) ([]byte, error) {
	switch delimiter, isDelimited := strings.CutPrefix(codec, "delim:"); {
	case isDelimited && delimiter != "":
		return []byte(delimiter), nil
	case codec == "lines":
		return []byte("\n"), nil
	case codec == "append" || codec == "all-bytes":
		return nil, nil
	}
	return nil, fmt.Errorf("unknown codec %q; use lines, append, all-bytes or delim:TEXT", codec)
}

// stdout leaves the printing to the supervisor, which owns the real one.
func (e *Env) stdout(c tree.Component) (*Port, error) {
	suffix, err := Suffix(cmp.Or(tree.Text(c.Fields, "codec"), "lines"))
	if string(suffix) == "\n" {
		return &Port{env: e, name: proto.PortStdout, sent: e.sentBy(c)}, nil
	}
	return &Port{env: e, name: proto.PortStdoutRaw, suffix: suffix, sent: e.sentBy(c)}, err
}

func (t *Tree) file(c tree.Component) (Sink, error) {
	e := t.env
	suffix, err := Suffix(cmp.Or(tree.Text(c.Fields, "codec"), "lines"))
	if err != nil {
		return nil, err
	}
	f := &File{
		env: e, keepsOrder: true, suffix: suffix, replaces: tree.Text(c.Fields, "codec") == "all-bytes", files: map[string]*file{},
		sent: e.sentBy(c), errors: e.Counter("output_error", c),
	}
	if f.path, err = service.NewInterpolatedString(tree.Text(c.Fields, "path")); err != nil {
		return nil, err
	}
	if fixed, isFixed := f.path.Static(); isFixed {
		f.path, f.fixed = nil, filepath.Clean(fixed)
	} else if e.Stdout {
		f.stdout = &Port{env: e, name: proto.PortStdoutRaw, suffix: suffix, sent: f.sent}
	}
	t.files = append(t.files, f)
	return f, nil
}
