package lane

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/proto"
)

// fullPatience is how long a wire waits for space before that counts as trouble: a slow reader alone is none.
const fullPatience = time.Second

// storer puts what leaves one port on the bus. A message is settled when the server has stored it.
type storer struct {
	lane    *Lane
	outlet  *host.Outlet
	subject string

	// These are guarded by the host's lock.
	from Gear
	port string
	// trouble is why the last publish failed, until one succeeds.
	trouble  string
	lastMove uint64
	movedAt  time.Time
}

func (l *Lane) newStorer(subject string) *storer {
	st := &storer{lane: l, subject: subject}
	st.outlet = l.host.NewOutlet("the guaranteed wire "+subject, st.write)
	if l.started {
		st.outlet.Start()
	}
	return st
}

// store returns only when all parcels are stored or dead-lettered, or the run has
// halted, and says how many are. Meanwhile the outlet fills, and holds traffic back.
func (st *storer) store(parcels []flow.Parcel) (stored int) {
	h := st.lane.host
	messages, unfit := st.encode(parcels)
	h.Lock()
	defer h.Unlock()
	for failures, movedAt := 0, time.Now(); stored < len(parcels) && !h.Halted(); {
		var done int
		var err error
		h.Unlocked(func() { done, err = st.publish(messages[stored:], unfit[stored], &parcels[stored]) })
		st.lane.reviewCycles()
		if done > 0 {
			stored, failures, movedAt, st.trouble = stored+done, 0, time.Now(), ""
			st.moved()
		}
		if err == nil || h.Halted() {
			continue
		}
		if refused := st.lane.bus.Refused(); refused != nil {
			h.Halt(refused)
			continue
		}
		if !errors.Is(err, bus.ErrFull) || time.Since(movedAt) > fullPatience {
			st.noteTrouble(err)
		}
		failures++
		h.Pause(min(pace.Delay(failures)/4, refreshPeriod))
	}
	return stored
}

func (st *storer) noteTrouble(err error) {
	if st.trouble == "" {
		hint.Log(st.from.Log.Warn().Str("subject", st.subject), fmt.Errorf("cannot store on a guaranteed wire; holding traffic and trying again: %w", err))
	}
	st.trouble = "cannot store on " + st.subject + ": " + hint.OneLine(err)
}

// publish deals with some of the first messages, and returns how many. It asks
// for the limit each time, since a server can come back with a lower one.
// firstUnfit is why the first cannot be sent at all, if so.
func (st *storer) publish(messages []bus.Outgoing, firstUnfit *unfitness, first *flow.Parcel) (done int, err error) {
	if firstUnfit != nil {
		return st.giveUp(first, firstUnfit.kind, firstUnfit.why), nil
	}
	life, link := st.lane.host.Life(), st.lane.bus
	limit, err := link.Limit(life, st.subject)
	if err != nil {
		return 0, err
	}
	stuck := slices.IndexFunc(messages, func(m bus.Outgoing) bool { return len(m.Data) > limit || m.Data == nil })
	if stuck == 0 {
		return st.giveUp(first, flow.KindTooLarge, hint.New(fmt.Sprintf("it is %d bytes on the bus, and %s takes %d", len(messages[0].Data), st.subject, limit),
			"the limit is the least of the server's max_payload, the stream's max_msg_size, an eighth of --stream-size and, towards a fluxrig Rack, 2 MiB")), nil
	}
	if stuck > 0 {
		messages = messages[:stuck]
	}
	return link.Publish(life, st.subject, messages)
}

// moved notes that the subject may have new messages. The caller holds the lock.
func (st *storer) moved() {
	st.lane.moves++
	st.lastMove, st.movedAt = st.lane.moves, time.Now()
	for _, f := range st.lane.fetchers {
		// A dead letter's replay, or a buffer's last flush, can bring a wire that had ended back to life.
		if f.Subject == st.subject && !f.stopped {
			f.inlet.SetCaughtUp(false)
			f.inlet.Reopen()
		}
	}
}

// unfitness is why a parcel can never go on the bus.
type unfitness struct {
	kind flow.Kind
	why  error
}

// encode returns each parcel as the bus takes it. Those that it cannot have no data, and are in unfit by their index.
func (st *storer) encode(parcels []flow.Parcel) (messages []bus.Outgoing, unfit map[int]*unfitness) {
	st.lane.host.Lock()
	gear, port, asData := st.from.Name(), st.port, st.from.SendsData
	st.lane.host.Unlock()
	now := time.Now()
	hop := proto.Hop{Gear: nameID(gear), Port: nameID(gear + "." + port), Time: now.UnixNano()}
	messages, unfit = make([]bus.Outgoing, len(parcels)), map[int]*unfitness{}
	for i := range parcels {
		p := &parcels[i]
		envelope := p.Envelope(asData)
		envelope.Path = append(envelope.Path, hop)
		if envelope.SrcID.IsZero() {
			envelope.SrcID = hop.Gear
		}
		switch data, err := envelope.Marshal(); {
		case len(envelope.Path) > proto.MaxHops:
			unfit[i] = &unfitness{flow.KindLooped, hint.New(fmt.Sprintf("it has made %d hops, the most there may be", proto.MaxHops), "give its cycle a way out")}
		case err != nil:
			unfit[i] = &unfitness{flow.KindFailed, err}
		default:
			messages[i] = bus.Outgoing{Data: data, DedupeID: st.dedupeID(p, now), BlankLine: p.Receipt.BlankLine}
		}
	}
	return messages, unfit
}

// giveUp dead-letters what the bus would never take, and returns 1, or 0 if the run has halted.
func (st *storer) giveUp(p *flow.Parcel, kind flow.Kind, why error) (done int) {
	h := st.lane.host
	h.Lock()
	defer h.Unlock()
	if h.Halted() {
		return 0
	}
	st.from.Undeliverable(st.port, *p, kind, why)
	return 1
}

// dedupeID lets the server drop a second copy of p. What came off the bus gets
// the same one each time it is delivered, so a crash between our publish and our
// acknowledgement leaves no duplicate. Anything else, a dead letter's replay
// included, gets a new one, which covers only our own retries.
func (st *storer) dedupeID(p *flow.Parcel, now time.Time) string {
	if identity := p.Identity(); identity != "" {
		return identity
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
