package bento

// standIns are the counters that the engine would keep, had the worker not taken its work over.
type standIns struct {
	received, sent *series
	// mappings are those at the end of the gear's processors that a shortcut can take.
	mappings []mappingCounters
}

type mappingCounters struct{ received, sent []*series }

func (g *gear) newStandIns() standIns {
	s := standIns{received: new(series), sent: new(series)}
	if !g.plan.EngineInput {
		s.received = g.metrics.counter("input_received", g.plan.PlaceOf("input"))
	}
	if g.plan.DirectPort != "" || g.plan.DirectFile != "" {
		s.sent = g.metrics.counter("output_sent", g.plan.PlaceOf("output"))
	}
	if !g.portChain.pure {
		return s
	}
	places := g.plan.ProcessorPlaces()
	for _, at := range places[len(places)-len(g.ownChain.mappings):] {
		// Each message is a batch of its own to the engine.
		both := func(event string) []*series {
			return []*series{g.metrics.counter("processor_"+event, at), g.metrics.counter("processor_batch_"+event, at)}
		}
		s.mappings = append(s.mappings, mappingCounters{received: both("received"), sent: both("sent")})
	}
	return s
}

// tally counts one batch's messages that took the shortcut, by how many mappings they had ahead of them.
type tally []struct{ entered, deleted int64 }

func (s *standIns) newTally() tally { return make(tally, len(s.mappings)+1) }

// note counts a message that entered c, and was deleted with some of its mappings left to finish, or kept with none.
func (t tally) note(c *chain, left int) {
	t[len(c.mappings)].entered++
	t[left].deleted++
}

func (s *standIns) addTally(t tally) {
	var flowing int64
	for i, counters := range s.mappings {
		here := t[len(s.mappings)-i]
		received := flowing + here.entered
		flowing = received - here.deleted
		for j := 0; j < len(counters.sent) && received > 0; j++ {
			counters.received[j].Incr(received)
			counters.sent[j].Incr(flowing)
		}
	}
}
