package childcheck

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/memlimit"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

const (
	memoryPeriod = 100 * time.Millisecond
	// exitPatience is how long a child that has stopped answering gets to end by itself.
	exitPatience = time.Second
	// linterMargin lets an engine binary's linter run out of time first, which is the better report.
	linterMargin = 2 * time.Second

	whatRuns = "a check builds the gear's components, and evaluates constants, imports and a generate input's mapping"
)

var (
	errTooSlow = errors.New("its check did not end")
	errStopped = errors.New("its check was cut short")
)

// child is a process that runs Serve.
type child struct {
	process *proc.Process
	// The pipes are not its stdin and stdout, which a gear's code may use.
	requestPipe, verdictPipe *os.File
	requests                 *gob.Encoder
	verdicts                 *gob.Decoder
	memory                   *memlimit.Watch

	tasks sync.WaitGroup
	// lastWords is valid once the tasks are done.
	lastWords string
}

func startChild(keeper *proc.Keeper, settings scenario.Supervise) (*child, error) {
	self, err := proc.Self()
	if err != nil {
		return nil, err
	}
	theirRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirRequests.Close()
	verdicts, theirVerdicts, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer theirVerdicts.Close()
	process, err := keeper.Start(proc.Spec{
		Path: self, Argv0: "gearbox", Args: []string{"checker"}, Dir: settings.Dir,
		Env:        append(settings.Environ(), engine.WorkerEnv+"="+engine.AsChecker),
		ExtraFiles: []*os.File{theirRequests, theirVerdicts},
	})
	if err != nil {
		return nil, errors.Join(err, requests.Close(), verdicts.Close())
	}
	c := &child{
		process: process, requestPipe: requests, verdictPipe: verdicts,
		requests: gob.NewEncoder(requests), verdicts: gob.NewDecoder(verdicts), memory: memlimit.NewWatch(),
	}
	_ = process.Stdin.Close()
	c.tasks.Go(func() { _, _ = io.Copy(io.Discard, process.Output()) })
	c.tasks.Go(func() { c.lastWords = lastWords(process.Errors()) })
	return c, nil
}

// check has the child check one gear, under that gear's limits. After an error the child is of no more use.
func (c *child) check(ctx context.Context, request engine.Request) (engine.Verdict, error) {
	answered, broken := make(chan engine.Verdict, 1), make(chan struct{})
	c.tasks.Go(func() {
		var verdict engine.Verdict
		if c.requests.Encode(pack(request)) == nil && c.verdicts.Decode(&verdict) == nil {
			answered <- verdict
		} else {
			close(broken)
		}
	})
	settings := request.Gear.Supervise
	patience := max(settings.StartTimeout, leastTime)
	if request.Binary != "" {
		patience += linterMargin
	}
	memory := max(cmp.Or(settings.Memory, defaultMemory()), leastMemory)
	deadline, measure := time.After(patience), time.Tick(memoryPeriod)
	for {
		var err error
		select {
		case verdict := <-answered:
			return verdict, nil
		case <-broken:
			err = c.death()
		case <-c.process.Done():
			err = c.death()
		case <-ctx.Done():
			err = errStopped
		case <-deadline:
			err = hint.Wrap(fmt.Errorf("%w within start_timeout (%s)", errTooSlow, settings.StartTimeout),
				whatRuns+"; correct the one that waits or loops, or raise supervise.start_timeout")
		case <-measure:
			err = c.checkMemory(memory, settings.Memory)
		}
		if err != nil {
			return engine.Verdict{}, err
		}
	}
}

func (c *child) checkMemory(limit, own int64) error {
	if len(c.memory.Check(memlimit.Limits{Groups: map[int]int64{c.process.PID: limit}})) == 0 {
		return nil
	}
	const cure = whatRuns + "; correct the one that grows, or "
	if own == 0 {
		return hint.New("its check took over "+humanize.IBytes(uint64(limit))+" of memory", cure+"allow more with supervise.memory")
	}
	return hint.New(fmt.Sprintf("its check took more memory than supervise.memory (%s)", humanize.IBytes(uint64(own))), cure+"raise the limit")
}

func (c *child) death() error {
	select {
	case <-c.process.Done():
	case <-time.After(exitPatience):
	}
	c.close()
	text := fmt.Sprintf("its check died (%s)", c.process.Exit())
	if c.lastWords != "" {
		text += ": " + c.lastWords
	}
	return hint.New(text, whatRuns+"; correct the one that fails like this")
}

// close ends the child and all that it has started. It may be called twice.
func (c *child) close() {
	c.process.Signal(syscall.SIGKILL)
	<-c.process.Done()
	_, _ = c.requestPipe.Close(), c.verdictPipe.Close()
	c.tasks.Wait()
	c.process.Close()
}
