package childcheck

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

// The pipes that a child inherits.
const (
	requestFD = 3
	verdictFD = 4
)

// packedRequest is a request as it goes through the pipe.
type packedRequest struct {
	Gear   scenario.PackedGear
	Binary string
}

func pack(r engine.Request) packedRequest {
	return packedRequest{Gear: r.Gear.Pack(), Binary: r.Binary}
}

// Serve is the child's side of Check. It answers each request by calling check, which
// finds the gear's env and dir already in force, until there are no more.
func Serve(check func(engine.Request) engine.Verdict) error {
	syscall.CloseOnExec(requestFD)
	syscall.CloseOnExec(verdictFD)
	requests, verdicts := gob.NewDecoder(os.NewFile(requestFD, "requests")), gob.NewEncoder(os.NewFile(verdictFD, "verdicts"))
	for {
		var request packedRequest
		err := requests.Decode(&request)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = verdicts.Encode(check(engine.Request{Gear: request.Gear.Unpack(), Binary: request.Binary}))
		}
		if err != nil {
			return err
		}
	}
}
