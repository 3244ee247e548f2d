package proc

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// RunAsInit does the work of PID 1, if this process is that: it runs this same
// program again as a child, forwards signals to it, reaps every orphan, and
// returns the child's exit code, or 128+n after signal n. Otherwise it returns
// at once. Call it first in main, and exit if wasInit.
//
// Reaping takes a process of its own, as it would steal exit statuses from os/exec.
func RunAsInit() (exitCode int, wasInit bool) {
	if os.Getpid() != 1 {
		return 0, false
	}
	exits, forwarded := make(chan os.Signal, 1), make(chan os.Signal, 16)
	signal.Notify(exits, syscall.SIGCHLD)
	signal.Notify(forwarded, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGCONT)
	child, err := startAgain()
	if err != nil {
		fmt.Fprintln(os.Stderr, hint.Wrap(fmt.Errorf("cannot start a child of PID 1: %w", err), "run under an init, as docker run --init does"))
		return 1, true
	}
	for {
		select {
		case sig := <-forwarded:
			_ = syscall.Kill(child, sig.(syscall.Signal))
		case <-exits:
			if exit, ended := reapAll(child); ended {
				if exit.Signal != 0 {
					return 128 + int(exit.Signal), true
				}
				return exit.Code, true
			}
		}
	}
}

// startAgain gives the child its own group, and the terminal if we have it. In
// our group it would get each Ctrl-C twice: from the terminal and from us.
func startAgain() (pid int, err error) {
	self, err := Self()
	if err != nil {
		return 0, err
	}
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		attributes.Ctty = int(terminal.Fd())
		foreground, err := unix.IoctlGetInt(attributes.Ctty, unix.TIOCGPGRP)
		attributes.Foreground = err == nil && foreground == syscall.Getpgrp()
	}
	return syscall.ForkExec(self, os.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: attributes})
}

// reapAll reaps every process that has ended, and tells if child was among them.
func reapAll(child int) (exit Exit, ended bool) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return exit, ended
		}
		if pid == child {
			exit, ended = exitOf(status), true
		}
	}
}
