package tune

// StartStacksLarge is for processors that start a goroutine for each message, and would spend a fifth of their time on growing its stack.
// The runtime starts a stack at the mean depth of those that it last collected, so this leaves one deep goroutine waiting for ever.
func StartStacksLarge() { go descend(8) }

//go:noinline
func descend(frames int) byte {
	var frame [32 << 10]byte
	if frames == 0 {
		select {}
	}
	frame[frames] = descend(frames - 1)
	return frame[frames/2]
}
