package command

import "sync"

const (
	// burstReplies is how many bytes of replies a burst is sized for.
	burstReplies = 2 << 20
	// maxBurstReplies is where a burst of several messages is given up.
	maxBurstReplies = 16 << 20
	// longestBurst is the most messages that the supervisor delivers at once.
	longestBurst = 2048
)

// burstLimit sizes a command's bursts by its replies, which are held until the last has come.
type burstLimit struct {
	mu sync.Mutex
	// most is the length of a burst, or 0 before any reply.
	most int
	// frozen is for how many more messages most may not rise. Small replies
	// early in a burst that was given up would otherwise make it as long again.
	frozen int
}

// allow returns how many of so many messages may go in one burst.
func (b *burstLimit) allow(messages int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.most == 0 {
		return messages
	}
	return min(messages, b.most)
}

// released notes that a burst of so many messages got so many bytes. The limit falls at once, and at most doubles.
func (b *burstLimit) released(messages, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fit := fitInBurst(size / messages)
	switch {
	case b.most == 0:
		b.most = fit
	case b.frozen > 0:
		b.most, b.frozen = min(fit, b.most), b.frozen-messages
	default:
		b.most = min(fit, max(b.most, 2*messages))
	}
}

// overflowed notes that a burst was given up, whose largest reply had size bytes.
func (b *burstLimit) overflowed(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.most, b.frozen = fitInBurst(size), longestBurst
}

func fitInBurst(replySize int) int { return max(1, burstReplies/max(replySize, 1)) }
