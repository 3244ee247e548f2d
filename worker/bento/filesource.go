package bento

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/internal/session"
)

// emitFiles is the file or csv input at the top of a config. Its records go to the
// supervisor at once, with a cursor, and come back for processing; so a crash
// neither loses nor repeats one, and a record that causes it can be blamed.
func (g *gear) emitFiles() {
	s := g.session
	dir, _ := os.Getwd()
	reading, change := cursor.Begin(s.Config.Kept, cursor.Input{Identity: g.fileInputIdentity(), Dir: dir, Paths: g.files.paths})
	if change != nil {
		keepNow(s, change)
	}
	if !reading.Resumed && cursor.HasRead(s.Config.Kept) {
		g.log.out.Info().Msg("the input's paths, scanner or directory have changed; starting its files afresh")
	}
	if !g.files.deleteOnFinish { // Otherwise the last run may have finished them after its last checkpoint.
		for _, path := range reading.Lost {
			g.log.out.Warn().Str("file", path).Msg("the file is gone, and had not been read to its end")
		}
	}
	for index := reading.First; index < len(reading.Paths) && s.Reading.Err() == nil; index++ {
		g.emitFile(s.Reading, reading, index)
	}
	s.Post(&proto.End{})
}

// keepLater has the supervisor keep a change, after all that has been emitted so far.
func keepLater(s *session.Session, change cursor.Kept) {
	_ = s.Emit(context.Background(), nil, change, nil) // With no items it does not wait.
}

// keepNow returns once the change will reach the supervisor even if this process is killed.
func keepNow(s *session.Session, change cursor.Kept) {
	keepLater(s, change)
	s.Flush()
}

// fileInputIdentity is all of the config that a cursor depends on. A change to it starts the files afresh.
func (g *gear) fileInputIdentity() []byte {
	var fields struct{ Paths, Scanner, Codec any }
	_ = g.plan.FileFields.Decode(&fields) // The engine has read them already.
	return fmt.Appendf(nil, "%#v %#v %#v", fields.Paths, fields.Scanner, fields.Codec)
}

// emitFile moves the cursor on to the next file, unless ctx ends first.
func (g *gear) emitFile(ctx context.Context, reading *cursor.Reading, index int) {
	s, path, next := g.session, reading.Paths[index], reading.MoveTo(index+1)
	at, known := reading.Place(path)
	file, err := g.files.open(path)
	if err != nil {
		finishedEarlier := at.Done || (reading.Resumed && g.files.deleteOnFinish)
		if !finishedEarlier || !errors.Is(err, fs.ErrNotExist) {
			g.reportUnread(path, err)
		}
		keepNow(s, next)
		return
	}
	defer file.closeOn(ctx)()

	var refused atomic.Bool
	at, first, err := file.resume(ctx, at, known)
	resumed := at.Count > 0
	if err == nil {
		err = g.emitRecords(ctx, file, &at, first, &refused)
	}
	file.end(ctx, err)
	ended := errors.Is(err, io.EOF)
	if !ended && ctx.Err() != nil {
		return
	}
	at.Done = ended
	deletes := ended && g.files.deleteOnFinish
	if deletes {
		_ = s.AwaitSettled(context.Background()) // Only its context can make it fail.
		file.incomplete = file.incomplete || refused.Load() || (resumed && s.RefusedEarlier())
		at.Incomplete = file.incomplete
	}
	maps.Copy(next, cursor.Advance(path, at))
	keepNow(s, next)
	if deletes && g.deleteFinished(file) {
		keepNow(s, cursor.Forget(path))
	}
}

// emitRecords emits first and then the rest of the file, and keeps at up to date. It returns what ended the reading.
func (g *gear) emitRecords(ctx context.Context, file *openFile, at *cursor.Place, first []proto.Item, refused *atomic.Bool) error {
	s, port := g.session, proto.PortSelf
	if g.plan.DirectPort != "" && len(g.ownChain.processors) == 0 {
		port = g.plan.DirectPort // There is nothing to come back for.
	}
	for {
		credit, err := s.Credit(ctx, port)
		if err != nil {
			return file.endOr(err, at)
		}
		items, stride := first, g.files.stride.Records(time.Now())
		if len(first) == 0 {
			items, err = file.next(ctx, min(credit, stride))
		}
		first = nil
		g.address(items, port)
		file.advance(at)
		at.Incomplete = at.Incomplete || refused.Load()
		count := len(items)
		_ = s.Emit(context.Background(), items, cursor.Advance(file.path, *at), func(some bool) {
			refused.CompareAndSwap(false, some)
			g.files.stride.Settled(count, time.Now())
		})
		if stride < credit {
			s.Flush() // Or the next emit would join this one's frame.
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return file.endOr(ctx.Err(), at)
		}
	}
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
