package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/link/command"
	"github.com/gearbox-project/gearbox/internal/pace"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// subprocess stands in for the engine's processor of that name. It is the code
// behind gears of type subprocess, so a stray line cannot shift later replies,
// and a child that dies or hangs costs no message but the one that caused it.
type subprocess struct {
	env     Env
	name    string
	spec    proc.Spec
	command *command.Command

	mu     sync.Mutex
	keeper *proc.Keeper
	child  *link.Worker
	nextID uint64
	// worked is set once any child has answered.
	worked bool
}

func (e Env) registerSubprocess(env *service.Environment) error {
	codecs := []string{string(codec.Lines), string(codec.LengthPrefixed), string(codec.Netstring)}
	spec := service.NewConfigSpec().Fields(
		service.NewStringField("name"),
		service.NewStringListField("args").Default([]any{}),
		service.NewIntField("max_buffer").Default(65536),
		service.NewStringEnumField("codec_send", codecs...).Default(codecs[0]),
		service.NewStringEnumField("codec_recv", codecs...).Default(codecs[0]),
	)
	return env.RegisterProcessor("subprocess", spec, e.newSubprocess)
}

func (e Env) newSubprocess(conf *service.ParsedConfig, _ *service.Resources) (service.Processor, error) {
	name, nameErr := conf.FieldString("name")
	args, argsErr := conf.FieldStringList("args")
	maxBuffer, maxErr := conf.FieldInt("max_buffer")
	send, sendErr := conf.FieldString("codec_send")
	recv, recvErr := conf.FieldString("codec_recv")
	path, pathErr := proc.Find(name, "")
	config := e.Session.Config
	p := &subprocess{env: e, name: name, keeper: proc.NewKeeper()}
	p.command = &command.Command{
		RequestCodec: codec.Codec(send), ReplyCodec: codec.Codec(recv), MaxReply: maxBuffer, Port: proto.PortOut, Lockstep: true,
		// The child has less time than the gear, so that a hang costs the child and not the whole worker.
		Timeout: time.Duration(config.TimeoutMS) * time.Millisecond * 3 / 4, StartTimeout: e.StartTimeout, OnDoubt: p.report,
	}
	p.spec = p.command.Unbuffered(proc.Spec{Path: path, Args: args})
	return p, errors.Join(nameErr, argsErr, maxErr, sendErr, recvErr, pathErr)
}

func (p *subprocess) Process(_ context.Context, msg *service.Message) (service.MessageBatch, error) {
	body, _ := msg.AsBytes()
	request := proto.Message{Body: body}
	if id, ok := msg.MetaGet(proto.MetaID); ok {
		request.ID, _ = proto.ParseUUID(id) // It only names the message in the log.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for attempts, idleDeaths := 0, 0; ; {
		fresh := p.child == nil
		answer, err := p.ask(request)
		if p.worked = p.worked || err == nil; answer.Failure != nil {
			return nil, errors.New(string(answer.Failure.Reason))
		} else if err == nil {
			msg.SetBytes(answer.Outputs[0].Body)
			return service.MessageBatch{msg}, nil
		}
		read, err := p.bury(err)
		if errors.As(err, new(command.Unworkable)) {
			p.giveUp(err)
		}
		if !errors.Is(err, command.ErrReplace) {
			summary, _, _ := strings.Cut(err.Error(), "\n")
			p.env.Log.Warn().Str("command", p.name).Msg("a subprocess died, and is started again: " + summary)
		}
		switch {
		case fresh && read:
			if attempts++; attempts >= p.env.Attempts {
				return nil, fmt.Errorf("the subprocess failed on each of %d attempts: %w", attempts, err)
			}
		case fresh:
			// It died before it read the message, so the message waits, as it would for a gear.
			idleDeaths++
			p.wait(pace.Delay(idleDeaths))
		}
	}
}

// giveUp has the supervisor end the run, so that no message fails for a command that cannot work.
func (p *subprocess) giveUp(err error) {
	p.env.Session.Report(fmt.Errorf("subprocess %q: %w", p.name, err), proto.Fault{Fatal: true, Lasting: true})
	p.env.Session.Flush()
	select {}
}

func (p *subprocess) wait(delay time.Duration) {
	for end := time.Now().Add(delay); time.Now().Before(end); time.Sleep(min(time.Until(end), p.command.Timeout/4)) {
		p.env.Session.Post(&proto.Alive{WaitingOn: "a subprocess to start"})
	}
}

// ask has the child, which it starts if need be, answer one message.
func (p *subprocess) ask(request proto.Message) (answer proto.Answer, err error) {
	if p.child == nil {
		log := func(line string) { p.env.Log.Info().Str("stream", "stderr").Msg(line) }
		child, err := link.Start(p.keeper, p.spec, p.command.Transport(), log)
		if err != nil {
			return answer, err
		}
		p.child, p.nextID = child, 0
	}
	patience := p.command.Timeout
	var hung atomic.Bool
	child := p.child
	timer := time.AfterFunc(patience, func() {
		hung.Store(true)
		child.Kill()
	})
	defer func() {
		if timer.Stop(); hung.Load() && err != nil {
			err = fmt.Errorf("no answer within %s", patience)
		}
	}()
	if err := p.child.Send(&proto.Deliver{ID: p.nextID, Items: []proto.Item{{Message: request}}}); err != nil {
		return answer, err
	}
	for p.nextID++; ; {
		frame, err := p.child.Recv()
		switch f := frame.(type) {
		case nil:
			return answer, err
		case *proto.Result:
			return f.Answers[0], nil
		case *proto.Alive:
			timer.Reset(patience)
			p.env.Session.Post(f)
		}
	}
}

func (p *subprocess) report(doubt command.Doubt) {
	p.env.Session.Post(&proto.Fault{Doubted: doubt.Count, Text: proto.Text(fmt.Sprintf(
		"subprocess %q wrote surplus output late; the last %d messages through it may have got the wrong replies (flux_id %s to %s)",
		p.name, doubt.Count, doubt.First, doubt.Last))})
}

// bury ends the child after cause, and says whether it had read a request and how it died.
func (p *subprocess) bury(cause error) (read bool, err error) {
	p.env.Session.Post(&proto.Alive{})
	if p.child == nil {
		return false, cause
	}
	p.child.Kill()
	death := p.child.Wait()
	p.child = nil
	unfit := cmp.Or(command.CannotRun("it", death), command.NeverReads("it", death))
	switch {
	case unfit != nil && !p.worked:
		return false, unfit
	case !link.IsEnd(cause):
		return death.Read, cause
	}
	return death.Read, errors.New(strings.Join(append([]string{death.Exit.String()}, death.Stderr...), "\n"))
}

func (p *subprocess) Close(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.child != nil {
		p.finish()
	}
	return p.keeper.Close()
}

// finish closes the child's stdin and sees it out, as the supervisor would a gear's.
func (p *subprocess) finish() {
	child := p.child
	p.child = nil
	_ = child.Send(&proto.Finish{})
	late := time.AfterFunc(link.Grace, func() {
		p.env.Log.Warn().Str("command", p.name).Msg("a subprocess did not exit at the end of its input; sending SIGTERM, then SIGKILL")
		child.Terminate()
	})
	for gone := false; !gone; {
		select {
		case <-child.Done():
			gone = true
		case <-time.After(link.Grace / 4):
			p.env.Session.Post(&proto.Alive{})
		}
	}
	for err := error(nil); err == nil; {
		_, err = child.Recv() // A surplus may show only now.
	}
	inTime, death := late.Stop(), child.Wait()
	if inTime && death.Exit.IsOwnFailure() {
		p.env.Session.Post(&proto.Fault{Text: proto.Text(fmt.Sprintf("subprocess %q failed at the end of its input: %s", p.name, death.Exit))})
	}
}
