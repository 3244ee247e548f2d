package bento

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/gearbox-project/gearbox/proto"
)

// What a file source has the supervisor keep for its next worker.
const (
	keptInput  = "file_input"
	keptPaths  = "file_paths"
	keptCursor = "file_cursor"
)

// cursor is how far the supervisor has accepted a file source's records.
type cursor struct {
	// Index is the file's place in the list of paths.
	Index         int
	Offset, Count int64
	Incomplete    bool
	Print         fingerprint
}

// fingerprint tells whether a file is still the one that was being read.
type fingerprint struct {
	Size, Modified int64
	// Sum covers the first and the last block of Size bytes.
	Sum uint32
}

func (o *openFile) fingerprint(size int64) fingerprint {
	const block = 4096
	sum := crc32.NewIEEE()
	for _, from := range []int64{0, max(0, size-block)} {
		_, _ = io.Copy(sum, io.NewSectionReader(o.file, from, min(block, size))) // A short read changes the sum, as it should.
	}
	return fingerprint{Size: size, Modified: o.info.ModTime().UnixNano(), Sum: sum.Sum32()}
}

// continues reports whether the file is as it was at the cursor, or has only grown.
func (o *openFile) continues(at cursor) bool {
	size, now := o.info.Size(), o.fingerprint(at.Print.Size)
	return size >= max(at.Offset, at.Print.Size) && now.Sum == at.Print.Sum &&
		(size > at.Print.Size || now.Modified == at.Print.Modified)
}

// emitFiles is the file or csv input at the top of a config. Its records go to the
// supervisor at once, with a cursor, and come back for processing; so a crash
// neither loses nor repeats one, and a record that causes it can be blamed.
func (g *gear) emitFiles() {
	s, f := g.session, g.files
	var at cursor
	if input := g.fileInputIdentity(); bytes.Equal(input, s.Config.Kept[keptInput]) {
		// An earlier worker wrote these, and before it wrote keptInput.
		_, _ = json.Unmarshal(s.Config.Kept[keptPaths], &f.paths), json.Unmarshal(s.Config.Kept[keptCursor], &at)
	} else {
		s.Keep(keptCursor, mustJSON(at))
		s.Keep(keptPaths, mustJSON(slices.Concat(f.paths, []string{})))
		s.Keep(keptInput, input)
	}
	for ; at.Index < len(f.paths) && s.Reading.Err() == nil; at = (cursor{Index: at.Index + 1}) {
		if g.emitFile(s.Reading, at) {
			s.Keep(keptCursor, mustJSON(cursor{Index: at.Index + 1}))
		}
	}
	s.Post(&proto.End{})
}

// fileInputIdentity is all of the config that a cursor depends on. A reload that changes it starts afresh.
func (g *gear) fileInputIdentity() []byte {
	var fields struct{ Paths, Scanner, Codec any }
	_ = g.plan.FileFields.Decode(&fields) // The engine has read them already.
	dir, _ := os.Getwd()
	return fmt.Appendf(nil, "%q %#v", dir, fields)
}

// emitFile reports whether it is done with the file.
func (g *gear) emitFile(ctx context.Context, at cursor) bool {
	s, path := g.session, g.files.paths[at.Index]
	file, err := g.files.open(path)
	if err != nil {
		g.reportUnread(path, err)
		return true
	}
	defer file.closeOn(ctx)()
	regular := file.isRegular()
	if at.Count > 0 && (!regular || !file.continues(at)) {
		g.log.out.Warn().Str("file", path).Msg("the file has changed since the last worker read it; starting it over")
		at = cursor{Index: at.Index}
	}
	if file.incomplete = at.Incomplete; regular {
		at.Print = file.fingerprint(file.info.Size())
	}

	port := proto.PortSelf
	if g.plan.DirectPort != "" && len(g.ownChain.processors) == 0 {
		port = g.plan.DirectPort // There is nothing to come back for.
	}
	var refused atomic.Bool
	resumed := at.Count > 0
	for err = file.begin(ctx, at.Offset, at.Count); err == nil; {
		var credit int
		var items []proto.Item
		if credit, err = s.Credit(ctx); err == nil {
			items, err = file.next(ctx, credit)
		}
		g.address(items, port)
		at.Offset, at.Count, at.Incomplete = file.offset(), file.count, file.incomplete || refused.Load()
		_ = s.Emit(context.Background(), items, map[string][]byte{keptCursor: mustJSON(at)}, func(some bool) {
			refused.CompareAndSwap(false, some)
		})
		err = errors.Join(err, ctx.Err())
	}
	file.end(ctx, err)
	if ctx.Err() != nil {
		return false
	}
	if g.files.deleteOnFinish && s.AwaitSettled(context.Background()) == nil && !refused.Load() && (!resumed || !s.RefusedEarlier()) {
		s.Keep(keptCursor, mustJSON(cursor{Index: at.Index + 1}))
		g.deleteFinished(file)
	}
	return true
}

// address sends a file's records to port, and counts those that will not come back to be counted.
func (g *gear) address(items []proto.Item, port string) {
	var sent, failed int
	for i := range items {
		item := &items[i]
		switch {
		case item.Failure != nil:
			failed++
		case port == proto.PortSelf || item.Meta[proto.MetaError] != "":
			item.Port = proto.PortSelf
		default:
			item.Port = port
			sent++
		}
	}
	if sent+failed > 0 {
		g.session.Count(sent+failed, 0)
		g.standIns.received.Incr(int64(sent + failed))
		g.standIns.sent.Incr(int64(sent))
	}
}

func mustJSON(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}
