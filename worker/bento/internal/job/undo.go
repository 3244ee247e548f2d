package job

// An undo takes back one thing that a processor has remembered of an input.
type undo struct {
	do   func()
	next *undo
}

// IfTurnedAway has do called if the input goes back to its sender, who will then send it as a new one.
func (j *Job) IfTurnedAway(do func()) {
	if !j.Served && !j.rules.Rejects {
		return
	}
	for u := (&undo{do: do}); ; {
		if u.next = j.undos.Load(); j.undos.CompareAndSwap(u.next, u) {
			return
		}
	}
}

// TurnAway calls all those, before the sender is told.
func (j *Job) TurnAway() {
	for u := j.undos.Swap(nil); u != nil; u = u.next {
		u.do()
	}
}
