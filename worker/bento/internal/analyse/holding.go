package analyse

import (
	"cmp"
	"slices"

	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// defaultBufferBytes is the limit of a memory buffer that names none.
const defaultBufferBytes = 500 << 20

func (p *Plan) planHolding() {
	switch buffer := p.All.Buffer; buffer.Kind {
	case "memory":
		p.BufferBytes = max(1, cmp.Or(tree.Int(buffer.Fields, "limit"), defaultBufferBytes))
	case "system_window":
		p.InMemory, p.Holds, p.Windows = "a window", true, true
		p.Hold = tree.Duration(buffer.Fields, "size") + tree.Duration(buffer.Fields, "allowed_lateness")
	case "", "none":
	default:
		p.fail("buffer", "a gear's buffer is memory or system_window, so that no death of its worker loses what it holds",
			"use one of those, or lane: guaranteed on the wire to the gear")
	}
	// Policies may be nested, and each may merge its batch into one message, so their counts multiply.
	const unbounded = 1 << 20
	filling := 1
	for _, c := range slices.Concat(p.All.Inputs, p.All.Outputs, []tree.Component{p.All.Buffer}) {
		policy, path := c.BatchPolicy()
		p.checkJitter(policy, path)
		if period := tree.Duration(policy, "period"); period > 0 || tree.Waits(policy) {
			p.Holds, p.Hold = true, max(p.Hold, period+Jitter(policy))
			filling = min(filling*min(max(tree.Int(policy, "count"), 0), unbounded), unbounded)
		}
	}
	if p.Holds && !p.Windows {
		p.HoldCount = filling
	}
}
