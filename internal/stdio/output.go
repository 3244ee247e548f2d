package stdio

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/proto"
)

// ErrOutputClosed halts a run whose output has been closed by its reader, who has seen enough.
var ErrOutputClosed = errors.New("stdout is closed")

// NewOutput returns the outlet that owns standard output. One write carries whole
// messages only, so those of several gears never interleave. An error halts the run.
func NewOutput(h *host.Host, to io.Writer, framing codec.Codec) *host.Outlet {
	var buf []byte
	return h.NewOutlet("stdout", func(parcels []flow.Parcel) int {
		buf = buf[:0]
		for i := range parcels {
			buf = appendRecord(buf, &parcels[i], framing)
		}
		_, err := to.Write(buf)
		switch {
		case err == nil:
			return len(parcels)
		case errors.Is(err, syscall.EPIPE):
			err = ErrOutputClosed
		default:
			err = fmt.Errorf("cannot write to stdout: %w", err)
		}
		h.Locked(func() { h.Halt(err) })
		return 0
	})
}

func appendRecord(buf []byte, p *flow.Parcel, framing codec.Codec) []byte {
	endsLine := framing == codec.Lines && len(p.Body) > 0 && p.Body[len(p.Body)-1] == '\n'
	if endsLine || p.Port == proto.PortStdoutRaw {
		return append(buf, p.Body...)
	}
	return framing.Append(buf, p.Body)
}
