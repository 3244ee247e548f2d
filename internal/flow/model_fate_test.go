package flow_test

import (
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/proto"
)

// A route is a wire as it is connected. Each has a port of its own at the far end.
type route struct {
	from, to string
	queue    *queue
}

func (g *gear) isWired(port string) bool {
	return slices.ContainsFunc(g.routes, func(r route) bool { return r.from == port })
}

func (g *gear) route(port string, p parcel) {
	p = parcel{body: p.body, receipt: p.receipt}
	for _, r := range g.routes {
		if r.from == port {
			p.port = r.to
			r.queue.put(p)
		}
	}
	if !g.isWired(port) && !p.receipt.blank {
		p.port = port
		g.deadLetter(p, flow.KindUnwired)
	}
}

func (g *gear) onError(r *receipt) flow.OnError {
	switch policy := g.program.OnError; {
	case policy == flow.Reject && (r.tooOld || r.buffered):
		return flow.DeadLetter
	case policy == "" && r.awaited:
		return flow.Reject
	default:
		return policy
	}
}

func (g *gear) retries(failure *proto.Failure, r *receipt) bool {
	if failure == nil {
		return false
	}
	return failure.Retry || (g.onError(r) == flow.Retry && !r.blank && !g.isWired(proto.PortError))
}

func (g *gear) fail(p parcel, kind flow.Kind) {
	switch policy := g.onError(p.receipt); {
	case p.receipt.blank && kind != flow.KindRefused:
	case g.isWired(proto.PortError):
		g.route(proto.PortError, p)
	case policy == flow.Pass:
		g.route(proto.PortOut, p)
	case policy == flow.Drop:
	case policy == flow.Reject:
		g.reject(p)
	default:
		g.deadLetter(p, kind)
	}
}

func (g *gear) reject(p parcel) {
	failures := &g.world.ledger.failures
	failures.All++
	if !p.receipt.returnable {
		failures.Unstored++
	}
	p.receipt.refused = true
}

func (g *gear) deadLetter(p parcel, kind flow.Kind) {
	if !g.world.script.StoresLetters {
		g.reject(p)
		return
	}
	l := &g.world.ledger
	l.failures.All++
	p.receipt.parcels++
	l.letters = append(l.letters, letter{parcel: p, gear: g, kind: kind})
	g.letterBytes += len(p.body)
}

// enter books a message that an inlet puts, or that a worker emits to itself.
func (g *gear) enter(p parcel) {
	switch {
	case len(p.body) <= maxMessage:
		g.queue.put(p)
	case p.receipt.awaited:
		g.reject(p)
	default:
		g.deadLetter(p, flow.KindTooLarge)
	}
}

// emit books an emit, and reports whether it has left the gear. before is the number of the last of its frame, if that has not.
func (g *gear) emit(item *proto.Item, r *receipt, mayRetry bool, before int) (left bool) {
	p, fits := parcel{body: item.Body, port: proto.PortSelf, receipt: r}, len(item.Body) <= maxMessage
	if item.Port == proto.PortSelf || item.Failure != nil {
		p.note = item.Note
	}
	if item.Joins {
		p.follows = before
	}
	switch {
	case !fits || item.Port == proto.PortSelf || (mayRetry && !r.awaited && g.retries(item.Failure, r)):
		g.enter(p)
		return !fits
	case item.Failure != nil:
		g.fail(p, kindOf(item.Failure))
	default:
		g.route(item.Port, p)
	}
	return true
}
