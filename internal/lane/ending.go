package lane

import "slices"

// This file finds the wires that have ended, so that the gears behind them can finish.

// mayHaveEnded returns the open wires that nothing more will be put on.
func (l *Lane) mayHaveEnded() (wires []*fetcher) {
	atRest := l.isAtRest()
	for _, f := range l.fetchers {
		if f.Local && !f.inlet.Closed() && !f.stopped && f.held+f.handovers == 0 && (atRest || l.isCutOff(f)) {
			wires = append(wires, f)
		}
	}
	return wires
}

func (l *Lane) isCutOff(f *fetcher) bool {
	st := l.storers[f.Subject]
	// A gear that a reload has removed keeps its routes until it is empty.
	fed := st.outlet.HasFeeders() && !st.from.Finished()
	return f.excluded || (!fed && st.outlet.IsIdle())
}

// isAtRest reports whether only the local guaranteed wires could still bring
// anything. In a cycle no gear finishes before the wire into it, so this ends one.
func (l *Lane) isAtRest() bool {
	h := l.host
	fromOutside := func(f *fetcher) bool { return !f.Local && !f.inlet.Closed() }
	return h.Net.Unsettled() == 0 && !h.HasChores() && !l.config.ReadsStdin() && !h.Net.GearsAreReading() &&
		!slices.ContainsFunc(l.fetchers, fromOutside)
}

// closeEnded closes the candidates that were found empty, unless something has moved since they were chosen.
func (l *Lane) closeEnded(candidates []*fetcher, empty map[*fetcher]bool, moves uint64) {
	allEmpty := !slices.ContainsFunc(candidates, func(f *fetcher) bool { return !empty[f] })
	atRest := allEmpty && moves == l.moves && l.isAtRest()
	for _, f := range candidates {
		if empty[f] && f.held+f.handovers == 0 && (atRest || f.excluded || (l.isCutOff(f) && l.storers[f.Subject].lastMove <= moves)) {
			f.emptied = true
			f.inlet.Close()
		}
	}
}

// removeLeft lets go of the wires that have left the scenario, and have been read to their end.
func (l *Lane) removeLeft() {
	hasLeft := func(f *fetcher) bool { return f.leaving && f.inlet.Closed() && f.held == 0 }
	for i := slices.IndexFunc(l.fetchers, hasLeft); i >= 0; i = slices.IndexFunc(l.fetchers, hasLeft) {
		f := l.fetchers[i]
		l.fetchers = slices.Delete(l.fetchers, i, i+1)
		f.stop()
		if f.stopAcking != nil {
			f.stopAcking()
		}
		f.makeWay()
		f.inlet.Remove()
		if f.emptied && !l.host.Halted() {
			l.forget(f)
		}
		l.host.Changed.Wake()
	}
}

// forget clears away what the bus has of such a wire.
func (l *Lane) forget(f *fetcher) {
	h := l.host
	l.forgetting++
	h.Go(func() {
		// Its messages go first: once its consumer has, nothing shows that they were settled.
		_ = l.bus.Tidy(h.Life())
		_ = f.reader.Forget(h.Life())
		h.Lock()
		defer h.Unlock()
		l.forgetting--
		l.publishAudiences()
		h.Changed.Wake()
	})
}

// removeUnusedStorers lets go of those that reloads have removed, once nothing more can pass through them.
func (l *Lane) removeUnusedStorers() {
	for subject, st := range l.storers {
		isRead := slices.ContainsFunc(l.fetchers, func(f *fetcher) bool { return f.Subject == subject })
		if isRead || st.outlet.HasFeeders() || !st.outlet.IsIdle() {
			continue
		}
		st.outlet.Remove()
		delete(l.storers, subject)
		if l.bus.IsEmbedded() {
			l.dropped[subject] = true
		}
	}
}
