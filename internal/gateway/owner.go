package gateway

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"

	"github.com/prometheus/procfs"
)

// socketOwner returns the user whose socket at caller is connected to server.
func socketOwner(caller, server netip.AddrPort) (uid uint64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	is := func(want netip.AddrPort, ip net.IP, port uint64) bool {
		return port == uint64(want.Port()) && ip.Equal(want.Addr().AsSlice())
	}
	// A table that changes while it is read can skip a line.
	for range 3 {
		// An IPv6 socket can reach an IPv4 address too.
		for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // Sandboxes lack the netlink that it points to.
			table, err := read()
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
			for _, socket := range table {
				// A socket that has been closed has no inode, and is listed as root's whoever made it.
				if socket.Inode != 0 && is(caller, socket.LocalAddr, socket.LocalPort) && is(server, socket.RemAddr, socket.RemPort) {
					return socket.UID, nil
				}
			}
		}
	}
	return 0, errors.New("its socket is not open on this host")
}
