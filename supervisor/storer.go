package supervisor

import (
	"fmt"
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
	st.outlet = l.sup.newOutlet("the guaranteed wire "+subject, st.write)
	return st
}

// write returns only when all parcels are stored or dead-lettered, or the supervisor has halted.
func (st *storer) write(parcels []parcel) error {
	s, link := st.lane.sup, st.lane.bus
	var limit int
	if err := st.persist(func() (err error) {
		limit, err = link.Limit(s.life, st.subject)
		return err
	}); err != nil {
		return err
	}
	messages := st.encode(parcels, limit)
	err := st.persist(func() error {
		stored, err := link.Publish(s.life, st.subject, messages)
		messages = messages[stored:]
		return err
	})
	s.Lock()
	defer s.Unlock()
	st.lane.moves++
	st.lastMove = st.lane.moves
	for _, f := range st.lane.fetchers {
		// A dead letter's replay, or a buffer's last flush, can bring a wire that had ended back to life.
		if f.subject == st.subject && f.finished && !f.stopped {
			f.finished = false
			f.gear.review()
		}
	}
	return err
}

// persist calls try until it succeeds. Meanwhile the outlet fills, and holds traffic back.
func (st *storer) persist(try func() error) error {
	s := st.lane.sup
	for failures := 1; ; failures++ {
		err := try()
		s.Lock()
		if s.halted {
			s.Unlock()
			return ErrStopped
		}
		if err == nil {
			st.trouble = ""
			s.Unlock()
			return nil
		}
		if st.trouble == "" {
			st.from.log.Warn().Err(err).Str("subject", st.subject).Msg("cannot store on a guaranteed wire; holding traffic and trying again")
		}
		st.trouble = "cannot store on " + st.subject + ": " + err.Error()
		s.pause(min(pace.Delay(failures), time.Second))
		s.Unlock()
	}
}

// encode returns the parcels as the bus takes them, and dead-letters those that it never would.
func (st *storer) encode(parcels []parcel, limit int) []bus.Outgoing {
	s := st.lane.sup
	s.Lock()
	g, port, asData := st.from, st.port, st.from.plan.Supervise.Body == scenario.BodyData
	s.Unlock()
	now := time.Now()
	hop := proto.Hop{Gear: nameID(g.name), Port: nameID(g.name + "." + port), Time: now.UnixNano()}
	messages := make([]bus.Outgoing, 0, len(parcels))
	for i := range parcels {
		p := &parcels[i]
		envelope := p.Envelope(asData)
		if envelope.Path = append(envelope.Path, hop); envelope.SrcID.IsZero() {
			envelope.SrcID = hop.Gear
		}
		data, err := envelope.Marshal()
		kind := KindTooLarge
		if len(envelope.Path) > proto.MaxHops {
			kind, err = KindLooped, fmt.Errorf("it has made %d hops, the most there may be\nhint: give its cycle a way out", proto.MaxHops)
		} else if len(data) > limit {
			err = fmt.Errorf("it is %d bytes on the bus, and %s takes %d\nhint: raise the server's max_payload", len(data), st.subject, limit)
		}
		if err == nil {
			messages = append(messages, bus.Outgoing{Data: data, DedupeID: st.dedupeID(p, now), BlankLine: p.receipt.blankLine})
			continue
		}
		s.Lock()
		if !s.halted {
			g.undeliverable(port, *p, kind, err.Error())
		}
		s.Unlock()
	}
	return messages
}

// dedupeID lets the server drop a second copy of p. What came off the bus gets
// the same one each time it is delivered, so a crash between our publish and our
// acknowledgement leaves no duplicate. Anything else, a dead letter's replay
// included, gets a new one, which covers only our own retries.
func (st *storer) dedupeID(p *parcel, now time.Time) string {
	if origin, ok := p.receipt.origin.(*fetched); ok {
		return fmt.Sprintf("%s.%x", origin.Key(), p.trail)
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
