package supervisor

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/proto"
)

// storer puts what leaves one port on the bus. A message is settled when the server has stored it.
type storer struct {
	lane    *lane
	outlet  *outlet
	subject string

	// These are guarded by the ledger's lock.
	from *gear
	port string
	// trouble is why the last publish failed, until one succeeds.
	trouble  string
	lastMove uint64
}

func (l *lane) newStorer(subject string) *storer {
	st := &storer{lane: l, subject: subject}
	st.outlet = l.sup.newOutlet("the guaranteed wire "+subject, st.writeAll)
	return st
}

// fullPatience is how long a wire waits for space before that counts as trouble: a slow reader alone is none.
const fullPatience = time.Second

// write returns only when all parcels are stored or dead-lettered, or the
// supervisor has halted. Meanwhile the outlet fills, and holds traffic back.
func (st *storer) write(parcels []parcel) error {
	s := st.lane.sup
	messages, parcels := st.encode(parcels)
	s.Lock()
	defer s.Unlock()
	for failures, movedAt := 0, time.Now(); len(messages) > 0; {
		s.Unlock()
		done, err := st.publish(messages, parcels)
		s.Lock()
		if s.halted {
			return ErrStopped
		}
		st.lane.reviewCycles()
		if done > 0 {
			messages, parcels, failures, movedAt, st.trouble = messages[done:], parcels[done:], 0, time.Now(), ""
			st.moved()
		}
		if err == nil {
			continue
		}
		if refused := st.lane.bus.Refused(); refused != nil {
			s.halt(refused)
			return ErrStopped
		}
		if !errors.Is(err, bus.ErrFull) || time.Since(movedAt) > fullPatience {
			if st.trouble == "" {
				st.from.log.Warn().Err(err).Str("subject", st.subject).Msg("cannot store on a guaranteed wire; holding traffic and trying again")
			}
			st.trouble = "cannot store on " + st.subject + ": " + oneLine(err)
		}
		failures++
		s.pause(min(pace.Delay(failures)/4, lanePeriod))
	}
	return nil
}

// publish deals with some of the first messages, and returns how many. It asks
// for the limit each time, since a server can come back with a lower one.
func (st *storer) publish(messages []bus.Outgoing, parcels []parcel) (done int, err error) {
	life, link := st.lane.sup.life, st.lane.bus
	limit, err := link.Limit(life, st.subject)
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(messages, func(m bus.Outgoing) bool { return len(m.Data) > limit }); i == 0 {
		st.giveUp(parcels[0], KindTooLarge, fmt.Errorf("it is %d bytes on the bus, and %s takes %d\n"+
			"hint: the limit is the least of the server's max_payload, the stream's max_msg_size, an eighth of --stream-size and, towards a fluxrig Rack, 2 MiB",
			len(messages[0].Data), st.subject, limit))
		return 1, nil
	} else if i > 0 {
		messages = messages[:i]
	}
	return link.Publish(life, st.subject, messages)
}

// moved notes that the subject may have new messages. The caller holds the lock.
func (st *storer) moved() {
	st.lane.moves++
	st.lastMove = st.lane.moves
	for _, f := range st.lane.fetchers {
		// A dead letter's replay, or a buffer's last flush, can bring a wire that had ended back to life.
		if f.Subject == st.subject && f.finished && !f.stopped {
			f.finished = false
			f.gear.review()
		}
	}
}

// encode returns the parcels as the bus takes them, beside those parcels. It dead-letters the others.
func (st *storer) encode(all []parcel) (messages []bus.Outgoing, parcels []parcel) {
	s := st.lane.sup
	s.Lock()
	gear, port, asData := st.from.name, st.port, st.from.plan.Supervise.Body == scenario.BodyData
	s.Unlock()
	now := time.Now()
	hop := proto.Hop{Gear: nameID(gear), Port: nameID(gear + "." + port), Time: now.UnixNano()}
	messages, parcels = make([]bus.Outgoing, 0, len(all)), make([]parcel, 0, len(all))
	for i := range all {
		p := &all[i]
		envelope := p.Envelope(asData)
		if envelope.Path = append(envelope.Path, hop); envelope.SrcID.IsZero() {
			envelope.SrcID = hop.Gear
		}
		if len(envelope.Path) > proto.MaxHops {
			st.giveUp(*p, KindLooped, fmt.Errorf("it has made %d hops, the most there may be\nhint: give its cycle a way out", proto.MaxHops))
		} else if data, err := envelope.Marshal(); err != nil {
			st.giveUp(*p, KindFailed, err)
		} else {
			messages = append(messages, bus.Outgoing{Data: data, DedupeID: st.dedupeID(p, now), BlankLine: p.receipt.blankLine})
			parcels = append(parcels, *p)
		}
	}
	return messages, parcels
}

// giveUp dead-letters what the bus would never take.
func (st *storer) giveUp(p parcel, kind Kind, why error) {
	s := st.lane.sup
	s.Lock()
	defer s.Unlock()
	if !s.halted {
		st.from.undeliverable(st.port, p, kind, why.Error())
	}
}

// dedupeID lets the server drop a second copy of p. What came off the bus gets
// the same one each time it is delivered, so a crash between our publish and our
// acknowledgement leaves no duplicate. Anything else, a dead letter's replay
// included, gets a new one, which covers only our own retries.
func (st *storer) dedupeID(p *parcel, now time.Time) string {
	if origin, ok := p.receipt.origin.(*fetched); ok {
		if p.ID == origin.Message.ID {
			return fmt.Sprintf("%s.%x", origin.Key(), p.trail)
		}
		// The parts of a split may come in another order next time, and one must not pass for another's copy.
		return fmt.Sprintf("%s.%x.%x", origin.Key(), p.trail, crc32.ChecksumIEEE(p.Body))
	}
	if st.lane.bus.IsEmbedded() {
		return "" // It would only cost the server, which is this process, memory.
	}
	return proto.NewUUID(now).String()
}

// nameID stands for a gear or a port in a message's path.
func nameID(name string) proto.UUID {
	return proto.UUID(uuid.NewSHA1(uuid.NameSpaceURL, []byte("gearbox:"+name)))
}
