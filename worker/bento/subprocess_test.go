package bento_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/codec"
	"github.com/gearbox-project/gearbox/supervisor"
)

// Started as "transcode FROM TO", the test binary echoes each payload in another codec.
func init() {
	if len(os.Args) != 4 || os.Args[1] != "transcode" {
		return
	}
	requests := codec.NewReader(os.Stdin, codec.Codec(os.Args[2]), 1<<20)
	for payload, err := requests.Next(); err == nil; payload, err = requests.Next() {
		_, _ = os.Stdout.Write(codec.Codec(os.Args[3]).Append(nil, payload))
	}
	os.Exit(0)
}

// commandConfig is the config of the subprocess processor, and of the gear types exec and subprocess.
type commandConfig struct {
	Name string      `json:"name"`
	Args []string    `json:"args,omitempty"`
	Send codec.Codec `json:"codec_send,omitempty"`
	Recv codec.Codec `json:"codec_recv,omitempty"`
}

func shellCommand(script string) commandConfig {
	return commandConfig{Name: "sh", Args: []string{"-c", script}}
}

// commandRig has one gear that runs a command. The kind is a gear type, or "processor" inside a bento gear.
func commandRig(t *testing.T, kind string, command commandConfig, supervise string) *rig {
	config := encoded(t, json.Marshal, command)
	if kind == "processor" {
		kind, config = "bento", "{bento: {pipeline: {processors: [{subprocess: "+config+"}]}}}"
	}
	return newRig(t, fmt.Sprintf("gears: [{name: g, type: %s, ports: {inputs: [in], outputs: [out]}, config: %s, supervise: {dir: '@DIR@', %s}}]",
		kind, config, supervise))
}

// enginesReplies sends bodies through the engine's own subprocess processor.
func enginesReplies(t *testing.T, command commandConfig, bodies []string) (replies []string) {
	builder := service.NewStreamBuilder()
	must(t, builder.SetLoggerYAML("level: none"))
	must(t, builder.AddProcessorYAML("subprocess: "+encoded(t, json.Marshal, command)))
	produce, err := builder.AddProducerFunc()
	must(t, err)
	must(t, builder.AddConsumerFunc(func(_ context.Context, msg *service.Message) error {
		body, err := msg.AsBytes()
		replies = append(replies, string(body))
		return errors.Join(err, msg.GetError())
	}))
	stream, err := builder.Build()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- stream.Run(ctx) }()
	for _, body := range bodies {
		must(t, produce(ctx, service.NewMessage([]byte(body))))
	}
	must(t, errors.Join(stream.Stop(ctx), <-ended))
	return replies
}

func TestCommandsGiveTheSameBytesAsTheEnginesProcessor(t *testing.T) {
	bodies := []string{"plain", "a\nb", "a\n\nb", "a\n", "a\r\n", "", "\n", "\n\n", "\na", "a\r\nb\r\n", "a\rb", "a\r", " \t",
		"\ufeffa", "\x01\xff é", "%s%d", strings.Repeat("x", 30_000), "last"}
	each(t, map[string]commandConfig{
		"cat":            {Name: "cat"},
		"numbering":      shellCommand(`while IFS= read -r line; do printf '%d<%s>\n' $((n += 1)) "$line"; done`),
		"CRLF replies":   shellCommand(`while IFS= read -r line; do printf '%s\r\n' "$line"; done`),
		"empty replies":  shellCommand(`while read -r line; do echo; done`),
		"length prefix":  {Name: "cat", Send: codec.LengthPrefixed, Recv: codec.LengthPrefixed},
		"netstring":      {Name: "cat", Send: codec.Netstring, Recv: codec.Netstring},
		"lines to frame": transcoder(t, codec.Lines, codec.Netstring),
	}, func(t *testing.T, command commandConfig) {
		want := enginesReplies(t, command, bodies)
		for _, kind := range []string{"subprocess", "processor", "exec"} {
			r := commandRig(t, kind, command, "").host()
			r.pass(bodies...)
			same(t, kind, r.bodies("out"), want...)
		}
	})
}

func transcoder(t *testing.T, send, recv codec.Codec) commandConfig {
	self, err := os.Executable()
	must(t, err)
	return commandConfig{Name: self, Args: []string{"transcode", string(send), string(recv)}, Send: send, Recv: recv}
}

func TestAllPairsOfCodecsCarryPayloadsExactly(t *testing.T) {
	pairs := map[string]commandConfig{}
	codecs := []codec.Codec{codec.Lines, codec.LengthPrefixed, codec.Netstring}
	for _, send := range codecs {
		for _, recv := range codecs {
			pairs[fmt.Sprint(send, " to ", recv)] = transcoder(t, send, recv)
		}
	}
	each(t, pairs, func(t *testing.T, command commandConfig) {
		everyByte := make([]byte, 256)
		for i := range everyByte {
			everyByte[i] = byte(i)
		}
		bodies := []string{"text", "", "5:hello,", "\x00\x00\x00\x01", " ", strings.Repeat("y", 60_000)}
		if command.Send == codec.Lines || command.Recv == codec.Lines {
			bodies = append(bodies, string(bytes.ReplaceAll(everyByte, []byte("\n"), nil)))
		} else {
			bodies = append(bodies, string(everyByte), "\n", "a\r\n")
		}
		for _, kind := range []string{"exec", "subprocess", "processor"} {
			r := commandRig(t, kind, command, "").host()
			r.pass(bodies...)
			same(t, kind, r.bodies("out"), bodies...)
		}
	})
}

// reacting is a command that echoes each line, after it has run action on the line "bad".
func reacting(action string) commandConfig {
	return shellCommand(`while read -r line; do if [ "$line" = bad ]; then ` + action + `; fi; echo "$line"; done`)
}

func TestSubprocessProcessorFailsOnlyTheMessageAtFault(t *testing.T) {
	type fault struct{ action, supervise, reason string }
	each(t, map[string]fault{
		"crash":        {"kill -KILL $$", "", "each of 3 attempts: signal: killed"},
		"silent exit":  {"exit 7", "attempts: 2", "each of 2 attempts: exit status 7"},
		"last words":   {"echo one >&2; echo two >&2; exit 1", "", "one\ntwo"},
		"stderr reply": {"echo refused >&2; continue", "", "refused"},
		"hang":         {"sleep 600", "timeout: 2s, attempts: 1", "no answer within 1.5s"},
		"stray line":   {`printf 'stray\nbad\n'; continue`, "", "surplus output"},
		"slow stray":   {"echo stray; sleep 0.1", "", "surplus output"},
		"no reply":     {"continue", "", "no reply"},
		"long reply":   {`printf %070000d 0`, "", "max_buffer"},
	}, func(t *testing.T, f fault) {
		r := commandRig(t, "processor", reacting(f.action), f.supervise).host()
		errs := r.send("a", "b", "bad", "c", "d")
		same(t, "failed", failedOf(errs), 2)
		same(t, "output", r.bodies("out"), "a", "b", "c", "d")
		if errs[2] == nil || !strings.Contains(errs[2].Error(), f.reason) {
			t.Errorf("got %v, want %q", errs[2], f.reason)
		}
		if restarts := r.status().Restarts; restarts > 0 {
			t.Errorf("the gear's own worker was restarted %d times", restarts)
		}
	})
}

func TestSubprocessProcessorReplaysAfterAPassingFault(t *testing.T) {
	each(t, map[string]string{
		"killed after a warning": "echo warning >&2; kill -KILL $$",
		"stray line":             `printf 'stray\nbad\n'; continue`,
	}, func(t *testing.T, action string) {
		r := commandRig(t, "processor", reacting("if [ ! -e once ]; then : > once; "+action+"; fi"), "").host()
		r.pass("a", "bad", "b")
		same(t, "output", r.bodies("out"), "a", "bad", "b")
	})
}

func TestSubprocessProcessorReportsASurplusThatShowsAtTheEnd(t *testing.T) {
	t.Parallel()
	r := commandRig(t, "processor", shellCommand("cat; echo extra"), "").host()
	r.pass("a", "b")
	if err := r.gear.Drain(r.ctx); !errors.Is(err, supervisor.ErrMessagesFailed) {
		t.Errorf("the drain ended with %v, want failed messages", err)
	}
	r.untilLogged("the last 2 messages through it may have got the wrong replies")
}

func TestMemoryLimitCountsASubprocessProcessorsChild(t *testing.T) {
	t.Parallel()
	needsProc(t)
	// tail keeps the whole of a line that never ends.
	hoard := reacting("{ head -c 250000000 /dev/zero; sleep 600; } | tail -n 1")
	r := commandRig(t, "processor", hoard, "memory: 200MiB, attempts: 1").host()
	var failure *supervisor.Failure
	if err := r.send("bad")[0]; !errors.As(err, &failure) || failure.Kind != supervisor.KindMemory {
		t.Errorf("got %v, want a failure for memory", err)
	}
	r.pass("good")
}

func needsProc(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this test needs /proc")
	}
}

// It is not parallel, as it counts what the whole test process holds.
func TestCommandRestartsLeakNothing(t *testing.T) {
	needsProc(t)
	script := shellCommand(`while read -r line; do case $line in
		crash*) kill -KILL $$;; words) echo words >&2; exit 1;; twice) printf 'a\nb\n';; *) echo "$line";; esac; done`)
	for _, kind := range []string{"exec", "subprocess", "processor"} {
		r := commandRig(t, kind, script, "attempts: 1").host()
		descriptors := func() int {
			owner := os.Getpid()
			if kind == "processor" {
				owner = r.status().PIDs[0]
			}
			open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", owner))
			must(t, err)
			return len(open)
		}
		r.pass("good")
		goroutines, open := runtime.NumGoroutine(), descriptors()
		for range 5 {
			for _, bad := range []string{"crash", "words", "twice", "crash\n" + strings.Repeat("z", 1<<20)} {
				same(t, kind+" failed", failedOf(r.send(bad)), 0)
				r.pass("good")
			}
		}
		r.until(kind+" to free its goroutines", func() bool { return runtime.NumGoroutine() <= goroutines })
		r.until(kind+" to free its descriptors", func() bool { return descriptors() <= open })
		must(t, r.gear.Stop())
	}
}
