package flow

import "github.com/gammazero/deque"

// maxLetters is how many letters are written at once. A gear with this many on their way takes on no more work.
const maxLetters = 4096

// A Letter is a failed message on its way to the dead-letter store. It keeps its source unacknowledged until it is there.
type Letter struct {
	Parcel
	Failure *Failure
	// Output is set where the message had already left the gear by its Port.
	Output bool
	// GoneOn is the gear's note of the parts that went on in spite of the failure.
	GoneOn []byte

	gear *Gear
}

// lettersOut is one gear's share of the letters that are not yet stored.
type lettersOut struct{ count, bytes int }

// Letters is the queue in front of the dead-letter store.
type Letters struct {
	// Wake is called when a letter arrives.
	Wake func()

	net   *Net
	queue deque.Deque[Letter]
	// trouble is why the last write failed, until one succeeds.
	trouble string
}

func (l *Letters) post(g *Gear, letter Letter) {
	letter.gear = g
	letter.Receipt.claims++
	g.letters.count++
	g.letters.bytes += letter.size
	l.queue.PushBack(letter)
	l.Wake()
}

// Oldest returns a batch of letters. They stay queued until Stored.
func (l *Letters) Oldest() []Letter {
	batch := make([]Letter, min(l.queue.Len(), maxLetters))
	l.queue.CopyOutSlice(batch)
	return batch
}

// Stored settles the oldest n letters.
func (l *Letters) Stored(n int) {
	if l.trouble != "" {
		l.trouble = ""
		for _, g := range l.net.gears {
			g.wake() // It may have been held back, and have no letter among these.
		}
	}
	for range n {
		letter := l.pop()
		letter.gear.counts.DeadLetters++
		l.net.release(letter.Receipt)
	}
}

// CannotStore holds back the gears that have letters, until the next Stored.
func (l *Letters) CannotStore(why string) { l.trouble = why }

func (l *Letters) pop() Letter {
	letter := l.queue.PopFront()
	letter.gear.letters.count--
	letter.gear.letters.bytes -= letter.size
	letter.gear.wake()
	return letter
}

// holdsBack says why g must wait for its letters, if it must.
func (l *Letters) holdsBack(g *Gear) string {
	switch {
	case g.letters.count > 0 && l.trouble != "":
		return "the dead-letter store: " + l.trouble
	case g.letters.count >= maxLetters || g.letters.bytes >= QueueBytes:
		return "the dead-letter store"
	}
	return ""
}
