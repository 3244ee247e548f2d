package proc

import (
	"os/exec"
	"syscall"
	"testing"
)

func watch(t *testing.T, spec Spec, programs ...string) (*Process, *Watch) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			unavailable(t, program, err)
		}
	}
	p := start(t, spec)
	w := p.Watch()
	t.Cleanup(w.Close)
	readNumber(t, p.Output())
	return p, w
}

func awaitActivity(t *testing.T, look func() Activity, want Activity) {
	t.Helper()
	eventually(t, "it has the activity", func() bool { return look() == want })
}

func expectUnfinished(t *testing.T, look func() Activity, looks int) {
	t.Helper()
	for range looks {
		if look() == Finished {
			t.Fatal("it was seen as finished")
		}
	}
}

func python(code string) Spec {
	return shell(`exec python3 -S -c 'import os, select, socket, sys, threading, time
quiet, _ = socket.socketpair()
def ready(): print(0, flush=True)
` + code + `'`)
}

func TestActivity(t *testing.T) {
	for name, c := range map[string]struct {
		spec Spec
		want Activity
	}{
		"a loop":                {shell(`echo 0; while read line; do :; done`), Finished},
		"under a shell":         {shell(`echo 0; head -n 9; exit`), Finished},
		"under a shell's wait":  {shell(`exec 3<&0; echo 0; head -n 9 <&3 & wait`), Finished},
		"in another group":      {shell(`echo 0; timeout 600 head -n 9; exit`), Finished},
		"a pipeline":            {shell(`echo 0; head -n 9 | head -n 9`), Finished},
		"beside a dead child":   {python("if not os.fork(): os._exit(0)\nready(); input()"), Finished},
		"sleeping":              {shell(`echo 0; sleep 600`), Working},
		"reading another pipe":  {shell(`echo 0; sleep 600 | head -n 9`), Working},
		"reading its stderr":    {shell(`exec </dev/null; echo 0; head -n 9 /proc/self/fd/2`), Working},
		"polling a socket":      {python("p = select.poll(); p.register(quiet, select.POLLIN); ready(); p.poll()"), Working},
		"selecting a socket":    {python("ready(); select.select([quiet], [], [])"), Working},
		"beside a sleeper":      {shell(`sleep 600 & echo 0; read line`), Overlapping},
		"beside an orphan":      {shell(`(sleep 600 &); echo 0; read line`), Overlapping},
		"before a sleeper":      {shell(`head -n 9 | { echo 0; sleep 600; }`), Piping},
		"before a spinner":      {shell(`head -n 9 | { echo 0; while :; do :; done; }`), Piping},
		"before a full stdout":  {shell(`head -n 9 | yes 0`), Piping},
		"beside a busy thread":  {python("threading.Thread(target=time.sleep, args=[600]).start(); ready(); input()"), Overlapping},
		"with a runtime":        {mode("reader-thread"), Listening},
		"polling stdin":         {python("p = select.poll(); p.register(0, select.POLLIN); ready(); p.poll()"), Listening},
		"selecting stdin":       {python("ready(); select.select([quiet, 0], [], [])"), Listening},
		"with stdin in a queue": {python("p = select.epoll(); p.register(0, select.EPOLLIN); ready(); p.poll()"), Listening},
	} {
		t.Run(name, func(t *testing.T) {
			_, w := watch(t, c.spec, "head", "sleep", "timeout", "yes", "python3")
			for _, look := range []func() Activity{w.Look, w.Glance} {
				awaitActivity(t, look, c.want)
				if c.want != Finished {
					expectUnfinished(t, look, 20)
				}
			}
			eventually(t, "it is stuck only if finished", func() bool { return w.Stuck() == (c.want == Finished) })
		})
	}
}

func TestGlanceMissesNothingThatBeginsAfterALook(t *testing.T) {
	for name, spec := range map[string]Spec{
		"a child":            shell(`echo 0; read line; sleep 600 & echo 1; read line`),
		"a wrapper's child":  shell(`exec 3<&0; echo 0; head -n 1 >/dev/null; sleep 600 & echo 1; head -n 1 <&3; exit`),
		"an orphan":          shell(`echo 0; read line; (sleep 600 &); echo 1; read line`),
		"a thread":           python("ready(); input(); threading.Thread(target=time.sleep, args=[600]).start(); ready(); input()"),
		"a read of a socket": python("ready(); input(); os.dup2(quiet.fileno(), 0); ready(); input()"),
	} {
		t.Run(name, func(t *testing.T) {
			p, w := watch(t, spec, "head", "sleep", "python3")
			awaitActivity(t, w.Glance, Finished)
			must(p.Stdin.WriteString("a\n"))
			readNumber(t, p.Output())
			expectUnfinished(t, w.Glance, 200)
		})
	}
}

func TestThreadIsStuckOnALockOnlyWithoutATimeout(t *testing.T) {
	for timeout, stuck := range map[string]bool{"None": true, "600": false} {
		_, w := watch(t, python("threading.Thread(target=threading.Event().wait, args=["+timeout+"]).start(); ready(); input()"), "python3")
		awaitActivity(t, w.Look, Listening)
		eventually(t, "it is stuck only without a timeout", func() bool { return w.Stuck() == stuck })
	}
}

func TestStoppedReaderHasNotFinished(t *testing.T) {
	p, w := watch(t, shell(`echo 0; read line`))
	awaitActivity(t, w.Look, Finished)
	p.Signal(syscall.SIGSTOP)
	eventually(t, "it has stopped", func() bool { return IsSuspended(p.PID) })
	if w.Look() == Finished || w.Stuck() {
		t.Error("it was seen as finished")
	}
}

// A byte goes round two processes for ever, so each is nearly always asleep on a pipe of their own.
func TestWorkThatPassesBetweenProcessesIsNotFinished(t *testing.T) {
	_, w := watch(t, python(`a, b = os.pipe(), os.pipe()
os.write(a[1], b"x")
for source, sink in (a, b), (b, a):
    if not os.fork():
        while True: os.write(sink[1], os.read(source[0], 1))
ready(); input()`), "python3")
	expectUnfinished(t, w.Glance, 500)
}

// The same, where it begins only after a look has found them finished.
func TestGlanceSeesWorkThatPassesBetweenProcesses(t *testing.T) {
	p, w := watch(t, python(`a, b = os.pipe(), os.pipe()
for source, sink in (a, b), (b, a):
    if not os.fork():
        while True: os.write(sink[1], os.read(source[0], 1))
ready(); input(); os.write(a[1], b"x"); ready(); input()`), "python3")
	awaitActivity(t, w.Glance, Finished)
	must(p.Stdin.WriteString("a\n"))
	readNumber(t, p.Output())
	expectUnfinished(t, w.Glance, 2000)
}

func FuzzParseCall(f *testing.F) {
	f.Add([]byte("0 0x0 0x7ffc 0x1 0x0 0x0 0x0 0x7ffd 0x7f10\n"))
	f.Add([]byte("-1 0x7ffd 0x7f10\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		if c, ok := parseCall(line); ok && c.number < 0 {
			t.Errorf("%q is taken for a call", line)
		}
	})
}
