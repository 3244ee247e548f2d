package lane

import (
	"cmp"
	"slices"

	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/hint"
)

// WireStatus is the state of a guaranteed wire that ends on this rack.
type WireStatus struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Rack    string `json:"rack,omitempty"`
	Subject string `json:"subject"`
	// Backlog counts its messages that are stored and not yet settled.
	Backlog uint64 `json:"backlog"`
}

// Status returns the state of each wire that ends here, on rack.
func (l *Lane) Status(rack string) (wires []WireStatus) {
	for _, f := range l.fetchers {
		backlog, _ := f.reader.State()
		wires = append(wires, WireStatus{From: f.From.String(), To: f.To.String(), Rack: rack, Subject: f.Subject, Backlog: backlog})
	}
	slices.SortFunc(wires, func(a, b WireStatus) int { return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.To, b.To)) })
	return wires
}

// TroubleOf says why a gear's guaranteed wires do not work, if they do not.
func (l *Lane) TroubleOf(g *flow.Gear) string {
	uses, trouble := false, ""
	for _, st := range l.storers {
		if st.from.Gear == g {
			uses, trouble = true, cmp.Or(trouble, st.trouble)
		}
	}
	for _, f := range l.fetchers {
		if f.inlet.Gear() != g || f.stopped {
			continue
		}
		uses = true
		if _, err := f.reader.State(); err != nil {
			trouble = cmp.Or(trouble, "cannot read "+f.Subject+": "+hint.OneLine(err))
		}
	}
	if err := l.bus.Disconnected(); err != nil && uses {
		return hint.OneLine(err)
	}
	return trouble
}
