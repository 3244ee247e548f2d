package proc

import "slices"

// survey is one pass over a family of processes.
type survey struct {
	// processes holds the live threads of each.
	processes [][]*thread
	// hidden is set if the system refused a look.
	hidden bool
	pipes  pipeNames
}

func takeSurvey(roots []int, pipes pipeNames) *survey {
	s, visited := &survey{pipes: pipes}, map[int]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		if visited[pid] {
			continue
		}
		var threads []*thread
		for _, tid := range threadIDs(pid) {
			visited[tid] = true // A root may be any thread of a process.
			t, err := openThread(pid, tid)
			if err != nil {
				s.hidden = s.hidden || !t.hasExited()
				continue
			}
			t.see(pipes)
			s.hidden = s.hidden || t.seen.state == hidden
			queue = append(queue, t.childIDs()...)
			if t.seen.state == exited {
				t.close()
			} else {
				threads = append(threads, t)
			}
		}
		if threads != nil {
			s.processes = append(s.processes, threads)
		}
	}
	return s
}

func (s *survey) threads() []*thread { return slices.Concat(s.processes...) }

func (s *survey) activity() Activity {
	if s.hidden {
		return Unknown
	}
	if s.listener() == nil {
		return Working
	}
	least := Finished
	for _, threads := range s.processes {
		activity := activityOf(threads)
		if activity == Overlapping && threads[0].isStage(s.pipes) {
			activity = Piping
		}
		least = min(least, activity)
	}
	return least
}

// activityOf judges one process of a family in which something waits for stdin.
func activityOf(threads []*thread) Activity {
	var count [threadStates]int
	for _, t := range threads {
		count[t.seen.state]++
	}
	switch {
	case count[idle] == len(threads):
		return Finished
	case count[idle]+count[polling] == 0:
		return Overlapping
	case count[running]+count[busy] > 0 && count[parked]+count[locked] == 0:
		return Overlapping
	}
	// Parked threads mark a runtime, whose collector and timers come and go with no bearing on the work.
	return Listening
}

func (s *survey) isStuck() bool {
	canWake := func(t *thread) bool { return t.seen.state != idle && t.seen.state != locked }
	return !s.hidden && s.listener() != nil && !slices.ContainsFunc(s.threads(), canWake)
}

// listener returns a thread that waits for stdin, or nil.
func (s *survey) listener() *thread {
	for _, t := range s.threads() {
		if t.seen.onStdin {
			return t
		}
	}
	return nil
}

// switchesOf maps each thread to how often it has been switched out. It is nil unless all are asleep.
func switchesOf(threads []*thread) map[int]uint64 {
	switches := map[int]uint64{}
	for _, t := range threads {
		state, count := t.status()
		if state != 'S' {
			return nil // One that a signal has stopped still shows the call that it was in.
		}
		switches[t.id] = count
	}
	return switches
}

// takeWitnesses removes and returns the threads from which a glance can confirm the survey's activity.
func (s *survey) takeWitnesses(activity Activity) []*thread {
	listener := s.listener()
	others := slices.DeleteFunc(s.threads(), func(t *thread) bool { return t == listener })
	switch {
	case activity == Listening:
		s.processes = [][]*thread{others}
		return []*thread{listener}
	case activity == Finished && len(others) == len(s.processes)-1: // Each process has one thread.
		s.processes = nil
		return append([]*thread{listener}, others...)
	}
	return nil
}

// isChain reports whether the family is one reader under wrappers that each wait for their only child.
// No work can pass between those unseen, so one pass over them is proof.
func (s *survey) isChain() bool {
	listener := s.listener()
	return !slices.ContainsFunc(s.threads(), func(t *thread) bool { return t != listener && (!t.seen.onChild || len(t.childIDs()) != 1) })
}

func (s *survey) close() { closeThreads(s.threads()) }

func closeThreads(threads []*thread) {
	for _, t := range threads {
		t.close()
	}
}
