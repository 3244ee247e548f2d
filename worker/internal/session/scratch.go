package session

import "github.com/gearbox-project/gearbox/proto"

// Scratch is the memory behind the answers to a batch, which one goroutine uses again and again.
type Scratch struct {
	Bodies  []byte
	Outputs []proto.Output
}

// Reset frees it for the next answers. Call it only once the last have been written.
func (s *Scratch) Reset() {
	clear(s.Outputs)
	if s.Bodies, s.Outputs = s.Bodies[:0], s.Outputs[:0]; cap(s.Bodies) > 4<<20 {
		s.Bodies = nil // One huge message must not pin its size for ever.
	}
}
