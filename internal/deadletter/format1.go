package deadletter

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/gearbox-project/gearbox/internal/embedded"
)

// Format 1 kept letters in a stream of the embedded server, which leaves deleted
// messages in its files. A letter's content is two CBOR items, details and then
// body. The last message on its head subject holds the start of that, and the
// rest lies in numbered parts. An empty message marks a deleted letter.
const (
	streamName = "dead-letters"
	headPrefix = "gearbox.dead.head."
	partPrefix = "gearbox.dead.part."

	// scanBytes is small because each large head lies in a block of its own, which the server loads whole.
	scanBytes   = 256 << 10
	scanTimeout = time.Minute
)

type head struct {
	entry
	Queued bool `cbor:"5,keyasint"`
	// Size is the length of the whole content.
	Size int `cbor:"6,keyasint"`
	// Parts names the parts, if there are any.
	Parts   string `cbor:"7,keyasint"`
	Content []byte `cbor:"8,keyasint"`

	// damage is set for a head that cannot be read. Content is then the whole message.
	damage error
}

// moveFormat1 moves the letters of the stream into a folder, and removes the
// stream. If it is cut short, it goes on the next time.
func moveFormat1(ctx context.Context, server *embedded.Server, to *folder) error {
	err := server.Do(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, streamName)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		return (&move{js: js, stream: stream, to: to}).run(ctx)
	})
	if err != nil {
		return err
	}
	return server.RemoveStream(ctx, streamName)
}

type move struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	to     *folder

	// heads have been read and not yet stored. Their letters have so many bytes.
	heads []head
	bytes int
}

func (m *move) run(ctx context.Context) error {
	info, err := m.stream.Info(ctx, jetstream.WithSubjectFilter(headPrefix+"*"))
	if err != nil {
		return err
	}
	unread := info.State.Subjects
	for next := uint64(1); len(unread) > 0; {
		messages, err := m.headsFrom(ctx, next)
		if err != nil {
			return err
		}
		if len(messages) == 0 {
			return fmt.Errorf("%d letters cannot be found in the stream %s", len(unread), streamName)
		}
		for _, message := range messages {
			next = message.Sequence + 1
			if unread[message.Subject] > 1 {
				unread[message.Subject]--
				continue
			}
			delete(unread, message.Subject)
			m.take(message)
			if m.bytes < pageBytes && len(unread) > 0 {
				continue
			}
			if err := m.store(ctx, next); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *move) headsFrom(ctx context.Context, sequence uint64) ([]*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	messages, err := jetstreamext.GetBatch(ctx, m.js, streamName, pageCount, jetstreamext.GetBatchSeq(sequence),
		jetstreamext.GetBatchSubject(headPrefix+"*"), jetstreamext.GetBatchMaxBytes(scanBytes))
	if err != nil {
		return nil, err
	}
	var all []*jetstream.RawStreamMsg
	for message, err := range messages {
		if errors.Is(err, jetstreamext.ErrNoMessages) {
			break
		}
		if err != nil {
			return nil, err
		}
		all = append(all, message)
	}
	// The sequence ends without an error when its context does.
	return all, ctx.Err()
}

func (m *move) take(message *jetstream.RawStreamMsg) {
	if len(message.Data) == 0 {
		return
	}
	var h head
	if err := decoding.Unmarshal(message.Data, &h); err != nil {
		id, _ := hex.DecodeString(message.Subject[len(headPrefix):])
		h = head{entry: entry{ID: cmp.Or(string(id), NewID()), Time: message.Time}, Size: len(message.Data), Content: message.Data, damage: err}
	}
	m.heads = append(m.heads, h)
	m.bytes += h.Size
}

// store puts the letters that were taken in the folder. It then purges them, and
// all heads before next, so that the move needs little room on the disk.
func (m *move) store(ctx context.Context, next uint64) error {
	heads := m.heads
	m.heads, m.bytes = nil, 0
	letters := make([]Letter, len(heads))
	for i := range heads {
		var err error
		if letters[i], err = m.letter(ctx, &heads[i]); err != nil {
			return err
		}
	}
	if err := m.to.restore(letters, func(i int) uint64 { return heads[i].Order }); err != nil {
		return err
	}
	err := m.stream.Purge(ctx, jetstream.WithPurgeSubject(headPrefix+"*"), jetstream.WithPurgeSequence(next))
	for _, h := range heads {
		if err == nil && h.Parts != "" {
			err = m.stream.Purge(ctx, jetstream.WithPurgeSubject(partPrefix+h.Parts+".*"))
		}
	}
	return err
}

func (m *move) letter(ctx context.Context, h *head) (Letter, error) {
	content := h.Content
	if h.damage != nil {
		return remains(&sections{entry: h.entry}, content, h.damage), nil
	}
	for n := 0; len(content) < h.Size; n++ {
		part, err := m.stream.GetLastMsgForSubject(ctx, fmt.Sprintf("%s%s.%d", partPrefix, h.Parts, n))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break // What is there will not decode.
		}
		if err != nil {
			return Letter{}, err
		}
		content = append(content, part.Data...)
	}
	s := sections{entry: h.entry}
	rest, err := decoding.UnmarshalFirst(content, &s.details)
	if err != nil {
		return remains(&s, content, err), nil
	}
	if err := decoding.Unmarshal(rest, &s.body); err != nil {
		return remains(&s, rest, err), nil
	}
	return s.letter(h.Queued), nil
}

// remains returns what could be read of a damaged letter, with the undecoded bytes as
// its payload. It belongs to no gear, so that no replay sends those for the message.
func remains(s *sections, undecoded []byte, damage error) Letter {
	letter := s.letter(false)
	reason := fmt.Sprintf("the letter was damaged on disk (%v), so it cannot be replayed; its payload is the stored bytes that are left", damage)
	if letter.Gear != "" {
		reason += fmt.Sprintf(". It failed in gear %q: %s", letter.Gear, letter.Reason)
	}
	letter.Gear, letter.Kind, letter.Reason, letter.Payload = "", "damaged", reason, undecoded
	return letter
}
