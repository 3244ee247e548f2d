package command

import "github.com/gearbox-project/gearbox/proto"

// gathering holds the replies to a burst until they may be released. It joins those
// of a split message as they come, so that a line costs no more than its bytes.
type gathering struct {
	// port is empty for a sink, whose replies are only counted.
	port    string
	layouts []layout
	// outputs are those of the messages that have all their replies.
	outputs []proto.Output
	// joined is what the next message has so far, of so many replies.
	joined      []byte
	joinedCount int

	count int
	// size is the bytes that are held, and largest those of the largest message among them.
	size, largest int
}

func (g *gathering) reset(port string) { *g = gathering{port: port, layouts: g.layouts[:0]} }

// forget lets go of the replies, and keeps their count and size.
func (g *gathering) forget() { g.outputs, g.joined = nil, nil }

// expect adds a message to the burst.
func (g *gathering) expect(l layout) { g.layouts = append(g.layouts, l) }

// add takes the next reply, which must be one that is expected.
func (g *gathering) add(reply []byte) {
	g.count++
	if g.port == "" {
		return
	}
	if g.outputs == nil {
		g.outputs = make([]proto.Output, 0, len(g.layouts))
	}
	body, before := reply, len(g.joined)
	whole := true
	if l := g.layouts[len(g.outputs)]; l.requests > 1 || l.endsLine {
		g.joinedCount++
		whole = g.joinedCount == l.requests
		body = append(g.joined, reply...)
		if !whole || l.endsLine {
			body = append(body, '\n')
		}
	}
	g.size, g.largest = g.size+len(body)-before, max(g.largest, len(body))
	if whole {
		g.outputs = append(g.outputs, proto.Output{Port: g.port, Body: body})
		g.joined, g.joinedCount = nil, 0
	} else {
		g.joined = body
	}
}

// answers returns one for each message, once all replies have come.
func (g *gathering) answers() []proto.Answer {
	answers := make([]proto.Answer, len(g.layouts))
	for i := range g.outputs {
		answers[i].Outputs = g.outputs[i : i+1]
	}
	return answers
}
