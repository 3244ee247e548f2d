package tail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"strconv"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/note"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/feed"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/tail/follow"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// Env is what a Leaf needs of the worker.
type Env struct {
	Builder *benthos.Builder
	Feed    *feed.Feed
	Log     zerolog.Logger
	Key     cursor.TailKey
	// Down is told when the file cannot be read, and when it can again.
	Down func(isDown bool)
}

// A Leaf is one file_tail input.
type Leaf struct {
	Env
	config
	// follower is nil until it is known where to start. kept is the place that the supervisor has.
	follower *follow.Follower
	kept     cursor.Tail
	// trouble is what was wrong at the last look.
	trouble string

	stride  cursor.Stride
	encoder note.Encoder
	lines   []follow.Line
	items   []proto.Item
}

// NewLeaf returns the input at c. One that starts at the file's end takes that now, before the gear is ready.
func NewLeaf(env Env, c tree.Component) (*Leaf, error) {
	conf, err := env.Builder.Fields(c.Path+"."+c.Kind, c.Fields, fields()...)
	if err != nil {
		return nil, err
	}
	l := &Leaf{Env: env, encoder: note.Encoder{Route: env.Feed.Route}}
	l.config, err = parse(conf)
	if err != nil {
		return nil, err
	}
	_ = l.start() // Run tries again, and says what is wrong.
	return l, nil
}

func (l *Leaf) start() (err error) {
	from, known := l.Key.In(l.Feed.Member.Kept(l.Feed.Session))
	if known {
		l.kept = from
	} else {
		from, err = follow.Start(l.path, l.atEnd, time.Now())
	}
	if err != nil {
		return err
	}
	l.follower = follow.New(follow.Config{
		Path: l.path, MaxLine: l.Feed.Session.Config.MaxMessage,
		PassedOver: func(err error) { l.Feed.Session.Report(l.about(err), proto.Fault{}) },
		Warn:       func(err error) { hint.Log(l.Log.Warn(), l.about(err)) },
	}, from)
	return nil
}

func (l *Leaf) about(err error) error { return fmt.Errorf("file %q: %w", l.path, err) }

// Run reads until the session's reading ends: a file that is followed has no end.
func (l *Leaf) Run() (finished bool) {
	for reading := l.Feed.Member.Reading(l.Feed.Session); reading.Err() == nil; {
		l.tell(l.look())
		// Also while the gear has no room, the path is looked at, so that a file is open before it can be removed.
		untilNextLook, cancel := context.WithTimeout(reading, l.interval)
		hadLines := l.follower != nil && l.emitAll(untilNextLook)
		if !hadLines {
			<-untilNextLook.Done()
		}
		cancel()
	}
	if l.follower != nil {
		l.follower.Close()
	}
	l.Down(false)
	return false
}

// Stop does nothing: the end of the session's reading stops it.
func (*Leaf) Stop(context.Context) {}

// Wait does nothing: nobody is to hear of a settle.
func (*Leaf) Wait() {}

func (l *Leaf) look() error {
	if l.follower == nil {
		if err := l.start(); err != nil {
			return err
		}
	}
	err := l.follower.Look(time.Now())
	l.keepPlace()
	return err
}

// tell says once what is wrong. A file that is not there yet is no fault of the gear's.
func (l *Leaf) tell(err error) {
	trouble, isMissing := "", errors.Is(err, fs.ErrNotExist)
	if err != nil {
		trouble = err.Error()
	}
	if trouble == l.trouble {
		return
	}
	l.trouble = trouble
	l.Down(err != nil && !isMissing)
	if isMissing {
		l.Log.Info().Msgf("there is no file %q; waiting for it", l.path)
	} else if err != nil {
		l.Log.Warn().Msgf("cannot read the file %q, and will go on trying: %v", l.path, err)
	}
}

// keepPlace is for a place that has moved without a line, as by a rotation.
func (l *Leaf) keepPlace() {
	if at := l.follower.Place(); !reflect.DeepEqual(at, l.kept) {
		l.kept = at
		l.Feed.Member.Keep(l.Feed.Session, l.Key.MoveTo(at))
	}
}

// emitAll hands over what the last look has found, unless ctx ends first.
func (l *Leaf) emitAll(ctx context.Context) (hadLines bool) {
	for {
		credit, err := l.Feed.Credit(ctx)
		if err != nil {
			return hadLines
		}
		stride := l.stride.Records(time.Now())
		var position int64
		l.lines, position = l.follower.Next(l.lines[:0], min(credit, stride), proto.BatchBytes)
		if len(l.lines) == 0 {
			l.keepPlace()
			return hadLines
		}
		hadLines = true
		l.emit(position)
		if stride < credit {
			l.Feed.Session.Flush() // Or the next emit would join this one's frame.
		}
	}
}

func (l *Leaf) emit(position int64) {
	msg := service.NewMessage(nil)
	msg.MetaSetMut("file_tail_path", l.path)
	msg.MetaSetMut("file_tail_position", strconv.FormatInt(position, 10))
	blank := l.encoder.Item(msg)
	l.items = l.items[:0]
	for _, line := range l.lines {
		item := blank
		item.Body = line.Text
		if line.Half {
			reason := l.about(errors.New("this is half a line: the file was rotated before the line had its end")).Error()
			feed.Fail(&item, reason, reason)
		}
		l.items = append(l.items, item)
	}
	count := len(l.items)
	l.kept = l.follower.Place()
	l.stride.Emitted(count)
	// Only its context can make it fail.
	_ = l.Feed.Emit(context.Background(), l.items, l.Key.MoveTo(l.kept), func(bool) { l.stride.Settled(count, time.Now()) })
	clear(l.lines) // They would keep the last chunks of a burst alive.
	clear(l.items)
}
