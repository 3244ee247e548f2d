package deadletter

import "os"

// reserve is the path of a file that only takes up room. Deleting a letter
// copies its neighbours, so without it a full disk could not be relieved.
type reserve string

const reserveBytes = 2 * fileBytes

// keep sets the room aside, unless that is done already.
func (r reserve) keep() error {
	if info, err := os.Stat(string(r)); err == nil && info.Size() == reserveBytes {
		return nil
	}
	return os.WriteFile(string(r), make([]byte, reserveBytes), 0o600)
}

// spend frees the room, and reports whether there was any.
func (r reserve) spend() bool { return os.Remove(string(r)) == nil }
