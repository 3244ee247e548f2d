package state

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// ControlSocket is the name of the socket on which a supervisor takes commands.
const ControlSocket = "control.sock"

const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// Listen opens a socket that only the owner can use, in place of any that an
// earlier run left. Closing the listener or the directory removes it.
func (d *Dir) Listen(name string) (*net.UnixListener, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	listener, err := d.listen(name)
	if err != nil {
		return nil, fmt.Errorf("socket %s: %w", filepath.Join(d.path, name), err)
	}
	d.listeners = append(d.listeners, listener)
	return listener, nil
}

func (d *Dir) listen(name string) (*net.UnixListener, error) {
	if d.closed {
		return nil, fs.ErrClosed
	}
	address, err := socketAddress(d.handle, name)
	if err != nil {
		return nil, err
	}
	if info, err := os.Lstat(address); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(address); err != nil {
			return nil, err
		}
	}
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		// Linux creates the file with this mode, so it is never open to others.
		return socket.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(context.Background(), "unix", address)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(address, 0o600); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener.(*net.UnixListener), nil
}

// Dial connects to a socket in a state directory. Where nothing listens, the
// error matches fs.ErrNotExist or syscall.ECONNREFUSED.
func Dial(ctx context.Context, dir, name string) (net.Conn, error) {
	// Absolute, because a leading @ would name an abstract socket.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	handle, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = handle.Close() }()
	address, err := socketAddress(handle, name)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "unix", address)
}

// socketAddress returns a path that fits a socket address while dir is open.
func socketAddress(dir *os.File, name string) (string, error) {
	if path := filepath.Join(dir.Name(), name); len(path) <= maxSocketPath {
		return path, nil
	}
	if alias, ok := shortAlias(dir); ok {
		return filepath.Join(alias, name), nil
	}
	return "", hint.Wrap(fmt.Errorf("a socket's path may have at most %d bytes", maxSocketPath), otherDir)
}
