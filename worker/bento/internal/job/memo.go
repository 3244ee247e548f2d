package job

// Memos takes what a gear has to say of inputs before it answers them. Any goroutine may call it.
type Memos interface {
	// Remember comes before a processor stores something of a Refusable input. If that
	// goes back to its sender, who will then send it as a new one, the memo is to be forgotten.
	Remember(j *Job, memo []byte)
	// Follow gives an input the fate of the one that has left the memo, of which it is a duplicate.
	Follow(j *Job, memo []byte)
	// Progress has data given to any replay of a delivery.
	Progress(j *Job, data []byte)
}

// Remember is as in Memos.
func (j *Job) Remember(memo []byte) { j.rules.Memos.Remember(j, memo) }

// Follow is as in Memos.
func (j *Job) Follow(memo []byte) { j.rules.Memos.Follow(j, memo) }
