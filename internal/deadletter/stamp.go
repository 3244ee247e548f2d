package deadletter

import (
	"math/rand/v2"
	"os"
	"time"
)

// coarsestTick is how far apart two writes may be and yet give a file the same time.
const coarsestTick = 2 * time.Second

// stamp tells one state of a file from another, whoever has changed it.
type stamp struct{ size, modified int64 }

func stampOf(path string) (stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}, nil
}

// lastingStampOf returns a stamp that any later write will change, even one that keeps the size
// and comes at once. To that end it sets a recent time back, by an amount that differs each time.
func lastingStampOf(path string) (stamp, error) {
	found, err := stampOf(path)
	safe := time.Now().Add(-coarsestTick)
	if err != nil || found.modified < safe.UnixNano() {
		return found, err
	}
	_ = os.Chtimes(path, time.Time{}, safe.Add(-rand.N(time.Second))) // A disk that refuses this takes no index either.
	return stampOf(path)
}
