package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/proto"
)

// Heeds reports whether a frame from the worker still counts. What a worker said before we
// killed it stands, but a standby is read past its ready only if it has died, and none of that does.
func (l *Life) Heeds(frame proto.Frame) bool {
	if l.traffic.Stage() != flow.Waiting {
		return true
	}
	_, isFault := frame.(*proto.Fault)
	return l.cause == nil && (l.ready == nil || isFault)
}

// Receive acts on a frame that the worker is heeded for. For a result it returns how long
// the worker was busy. An error means that it broke the protocol.
func (l *Life) Receive(frame proto.Frame, now time.Time) (busy time.Duration, err error) {
	switch f := frame.(type) {
	case *proto.Result:
		return l.traffic.Answer(f, now)
	case *proto.Emit:
		l.emittedAt = now
		err = l.traffic.Emit(f, now)
	case *proto.Remember:
		err = l.traffic.Remember(f)
	case *proto.Progress:
		err = l.traffic.Progress(f)
	case *proto.Hello:
		l.onHello(f)
	case *proto.Ready:
		err = l.onReady(f, now)
	case *proto.End:
		l.endSource(now)
	case *proto.Alive:
		l.traffic.Alive(f, now)
	case *proto.Hold:
		l.traffic.HoldLonger(f)
	case *proto.Held:
		l.traffic.Held(f, now)
	case *proto.Metrics:
		l.wroteAlone = l.wroteAlone || f.Out > 0
		l.traffic.Count(f.In, f.Out)
	case *proto.Connection:
		l.unconnected = string(f.Down)
	case *proto.Fault:
		l.onFault(f)
	case *command.Doubt:
		l.onDoubt(f)
	case *proto.Configure:
		err = errors.New("it sends back what it is sent")
	}
	return 0, err
}

func (l *Life) onHello(hello *proto.Hello) {
	if hello.Protocol == proto.Version {
		l.hello = hello
	} else {
		l.kill(&cause{sort: unfit, text: link.VersionError(l.plan().Command.Name, hello.Protocol).Error()})
	}
}

func (l *Life) onReady(ready *proto.Ready, now time.Time) error {
	if l.hello == nil || l.ready != nil {
		return errors.New("ready must come once, after hello")
	}
	s := l.set()
	l.ready, l.state = ready, max(l.state, Standby)
	s.EverReady, s.StartTime = true, l.Age(now)
	if l.replica.role == Active {
		l.serve()
	}
	s.config.Log.Debug().Int("pid", l.process.PID()).Msg("worker ready")
	s.config.Wake()
	return nil
}

// endSource acts on the worker's word, or its exit's, that it has read all there is.
func (l *Life) endSource(now time.Time) {
	again := l.traffic.End()
	if again {
		r := l.replica
		r.startAt = now.Add(r.restarts.AfterRound(l.Age(now)))
		l.Retire(now)
	}
}

func (l *Life) onFault(fault *proto.Fault) {
	s, problem := l.set(), hint.New(string(fault.Text), string(fault.Hint))
	text := problem.Error()
	switch {
	case fault.Fatal && fault.Lasting:
		l.kill(&cause{sort: hopeless, text: text})
	case fault.Fatal:
		l.kill(&cause{sort: unfit, text: text})
	case fault.Hung:
		l.Kill(flow.KindHung, hint.Join(fmt.Sprintf("%s (%s)", fault.Text, l.plan().Supervise.Timeout), string(fault.Hint)))
	case fault.Doubted > 0:
		s.gear.Doubt(fault.Doubted)
		hint.Log(s.config.Log.Error(), problem)
	default:
		s.gear.Lost()
		hint.Log(s.config.Log.Error(), problem)
	}
}

func (l *Life) onDoubt(doubt *command.Doubt) {
	l.set().gear.Doubt(doubt.Count)
	which := fmt.Sprintf("the last %d messages that this worker answered", doubt.Count)
	if last := l.Load().LastSeq + 1; l.plan().Supervise.Replicas == 1 {
		which = fmt.Sprintf("the gear's messages %d to %d", last+1-uint64(doubt.Count), last)
	}
	l.set().config.Log.Error().Stringer("first_flux_id", doubt.First).Stringer("last_flux_id", doubt.Last).
		Msgf("surplus output came after its replies had been passed on; %s may have got the wrong replies", which)
}
