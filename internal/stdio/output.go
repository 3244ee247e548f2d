package stdio

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/host"
	"github.com/gearbox-project/gearbox/internal/torn"
	"github.com/gearbox-project/gearbox/proto"
)

// ErrOutputClosed halts a run whose output has been closed by its reader, who has seen enough.
var ErrOutputClosed = errors.New("stdout is closed")

// NewOutput returns the outlet that owns standard output. It writes whole messages
// only, so those of several gears never interleave. An error halts the run.
// Before the first line it mends a torn one, for which ownFrom is as for torn.MendRedirected.
func NewOutput(h *host.Host, to io.Writer, framing codec.Codec, ownFrom int64) *host.Outlet {
	w := newWriter(h.Life(), to)
	mend := sync.OnceFunc(func() { _ = torn.MendRedirected(to, ownFrom) }) // The write after it meets the same error.
	var buf []byte
	var ends []int
	out := h.NewOutlet("stdout", func(parcels []flow.Parcel) int {
		if framing == codec.Lines && parcels[0].Port != proto.PortStdoutRaw {
			mend()
		}
		buf, ends = buf[:0], ends[:0]
		for i := range parcels {
			buf = appendRecord(buf, &parcels[i], framing)
			ends = append(ends, len(buf))
		}
		written, err := w.write(buf, ends)
		switch {
		case err == nil:
			return written
		case errors.Is(err, syscall.EPIPE):
			err = ErrOutputClosed
		default:
			err = fmt.Errorf("cannot write to stdout: %w", err)
		}
		h.Locked(func() { h.Halt(err) })
		return written
	})
	if w.conduit != nil {
		out.FillsBuffer()
	}
	return out
}

func appendRecord(buf []byte, p *flow.Parcel, framing codec.Codec) []byte {
	endsLine := framing == codec.Lines && len(p.Body) > 0 && p.Body[len(p.Body)-1] == '\n'
	if endsLine || p.Port == proto.PortStdoutRaw {
		return append(buf, p.Body...)
	}
	return framing.Append(buf, p.Body)
}
