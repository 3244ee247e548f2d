package session

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gearbox-project/gearbox/proto"
)

// OpenStdio shakes hands with the supervisor on stdin and stdout.
func OpenStdio() (*Session, error) {
	_ = os.Unsetenv(proto.WorkerEnv) // Its children are not workers.
	in, out, err := takeStdio()
	if err != nil {
		return nil, err
	}
	return Open(in, out)
}

// takeStdio moves stdin and stdout to private descriptors for the frames. From
// then on stdin reads as empty and stdout goes to stderr, for this process, its
// C libraries and its children alike, so a stray print cannot harm a frame.
func takeStdio() (in, out *os.File, err error) {
	// Well above the descriptors that a worker may have inherited.
	const firstPrivate = 10
	inFD, err := unix.FcntlInt(uintptr(syscall.Stdin), unix.F_DUPFD_CLOEXEC, firstPrivate)
	if err != nil {
		return nil, nil, err
	}
	outFD, err := unix.FcntlInt(uintptr(syscall.Stdout), unix.F_DUPFD_CLOEXEC, firstPrivate)
	if err != nil {
		return nil, nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	if err := unix.Dup2(int(null.Fd()), syscall.Stdin); err != nil {
		return nil, nil, err
	}
	if err := unix.Dup2(syscall.Stderr, syscall.Stdout); err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(inFD), "frames in"), os.NewFile(uintptr(outFD), "frames out"), nil
}
