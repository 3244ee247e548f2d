package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// A Leaf is an input whose records go to the supervisor with a cursor, so that a crash neither loses nor repeats one.
type Leaf struct {
	*reader
	places   places
	feed     *feed.Feed
	identity []byte
	stride   cursor.Stride
	items    []proto.Item
	// deleting counts the deletions that are under way.
	deleting sync.WaitGroup
}

// places is where a leaf keeps its cursor.
type places struct {
	Host
	scope cursor.Scope
	// settling bounds the wait for a file's records. What is left is the next worker's to delete.
	settling context.Context
}

func placesOf(host Host, scope cursor.Scope) places {
	return places{Host: host, scope: scope, settling: host.Member.Settling(host.Session)}
}

func (p places) kept() cursor.Kept       { return p.scope.Of(p.Member.Kept(p.Session)) }
func (p places) keep(change cursor.Kept) { p.Member.Keep(p.Session, p.scope.Change(change)) }

// Identity returns all of an input's fields that its cursor depends on. A change to it starts the files afresh.
func Identity(fields *yaml.Node) []byte {
	var decoded struct{ Paths, Scanner, Codec any }
	if fields != nil {
		_ = fields.Decode(&decoded) // The engine reports what is wrong with them.
	}
	return fmt.Appendf(nil, "%#v %#v %#v", decoded.Paths, decoded.Scanner, decoded.Codec)
}

// NewLeaf returns the file or stdin input at c, with the files that its patterns match now.
func NewLeaf(host Host, b *benthos.Builder, c tree.Component, scope cursor.Scope, to *feed.Feed) (*Leaf, error) {
	conf, err := b.Fields(c.Path+"."+c.Kind, c.Fields, fieldsOf(c.Kind)...)
	if err != nil {
		return nil, err
	}
	l := &Leaf{places: placesOf(host, scope), feed: to, identity: Identity(c.Fields)}
	l.reader, err = newReader(host, conf, c.Fields, b.Resources().FS())
	if err != nil {
		return nil, err
	}
	l.route, l.csv = to.Route, csvFormatOf(c.Fields, host.maxMessage())
	return l, l.checkFound(c.Fields, cursor.HasBegun(l.places.kept()))
}

// Run reads until all files have ended, which it reports, or the session's reading does.
func (l *Leaf) Run() (finished bool) {
	ctx, kept := l.Member.Reading(l.Session), l.places.kept()
	dir, _ := os.Getwd()
	reading, change := cursor.Begin(kept, cursor.Input{Identity: l.identity, Dir: dir, Paths: l.paths, Deletes: l.deleteOnFinish})
	if change != nil {
		l.places.keep(change)
	} else if l.deleteOnFinish {
		l.deleting.Go(l.places.deleteFinishedEarlier)
	}
	if !reading.Resumed && cursor.HasRead(kept) {
		l.Log.Info().Msg(StartsAfresh)
	}
	for _, path := range reading.Lost {
		l.reportUnread(path, errors.New("it is gone, and had not been read to its end"))
	}
	index := reading.First
	for index < len(reading.Paths) && ctx.Err() == nil && l.emitFile(ctx, reading, index) {
		index++
	}
	return index == len(reading.Paths)
}

// StartsAfresh is what is logged when a cursor no longer fits its input.
const StartsAfresh = "the input's paths, scanner or directory have changed; starting its files afresh"

// Stop does nothing: the end of the session's reading stops it.
func (*Leaf) Stop(context.Context) {}

// Wait returns once the files that are to be deleted have been.
func (l *Leaf) Wait() {
	if !l.deleteOnFinish {
		return
	}
	_, err := l.feed.AwaitSettled(l.places.settling)
	if err == nil {
		l.deleting.Wait()
	}
}

// emitFile moves the cursor on to the next file and reports that, unless ctx ends first.
func (l *Leaf) emitFile(ctx context.Context, reading *cursor.Reading, index int) (movedOn bool) {
	path, next := reading.Paths[index], reading.MoveTo(index+1)
	at, known := reading.Place(path)
	file, err := l.open(ctx, path)
	if err != nil && ctx.Err() != nil {
		return false
	} else if err != nil {
		finishedEarlier := at.Done || (reading.Resumed && l.deleteOnFinish)
		if !finishedEarlier || !errors.Is(err, fs.ErrNotExist) {
			l.reportUnread(path, err)
		}
		l.places.keep(next)
		return true
	}
	defer file.closeOn(ctx)()

	records := newTally()
	at, first, err := file.resume(ctx, at, known)
	resumed := at.Count > 0
	if err == nil {
		err = l.emitRecords(ctx, file, &at, first, records)
	}
	file.end(ctx, err)
	at.Done = errors.Is(err, io.EOF)
	if movedOn = at.Done || ctx.Err() == nil; movedOn {
		maps.Copy(next, cursor.Advance(path, at))
		l.places.keep(next)
	}
	if finished, deletes := file.toDelete(); deletes {
		records.close(func(refused bool) {
			l.deleting.Go(func() { l.places.deleteSettled(finished, at, resumed, refused) })
		})
	}
	return movedOn
}

// emitRecords emits first and then the rest of the file, and keeps at up to date. It returns what ended the reading.
func (l *Leaf) emitRecords(ctx context.Context, file *openFile, at *cursor.Place, first []proto.Item, records *tally) error {
	for {
		credit, err := l.feed.Credit(ctx)
		if err != nil {
			return file.endOr(err, at)
		}
		items, stride := first, l.stride.Records(time.Now())
		if len(first) == 0 {
			items, err = file.next(ctx, l.items, min(credit, stride))
		}
		l.items, first = items, nil
		file.advance(at)
		at.Incomplete = at.Incomplete || records.hasRefusal()
		l.emit(items, cursor.Advance(file.path, *at), records)
		if stride < credit {
			l.Session.Flush() // Or the next emit would join this one's frame.
		}
		if err != nil {
			return err
		}
	}
}

func (l *Leaf) emit(items []proto.Item, change cursor.Kept, records *tally) {
	count := len(items)
	if count > 0 {
		records.add()
		l.stride.Emitted(count)
	}
	_ = l.feed.Emit(context.Background(), items, l.places.scope.Change(change), func(refused bool) { // Only its context can make it fail.
		l.stride.Settled(count, time.Now())
		records.settle(refused)
	})
}
