package session

import (
	"errors"

	"github.com/gearbox-project/gearbox/proto"
)

// Save replaces the gear's saved value, and returns once it is on disk. Calls must not overlap.
func (s *Session) Save(value []byte) error {
	s.Post(&proto.Save{Value: value})
	if saved := <-s.saved; saved.Error != "" {
		return errors.New(string(saved.Error))
	}
	return nil
}
