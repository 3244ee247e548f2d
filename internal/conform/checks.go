package conform

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/gearbox-project/gearbox/proto"
)

// scope says which workers a check is for.
type scope int

const (
	// A handshake check is for all, and the others depend on it.
	handshake scope = iota
	everyone
	processors
	sources
)

type check struct {
	name, rule string
	of         scope
	run        func(*peer) error
	// hint is the cure for a failure that has no more exact one.
	hint string
}

var checks = []check{
	{"hello", "starts with hello, for this protocol version", handshake, checkHello,
		sayHello + ", and flush it; " + framing},
	{"ready", "sends ready after configure", handshake, (*peer).shakeHands,
		`read frames until configure, then send ["ready", {}] and flush it; if set-up is slow, raise --timeout`},
	{"alone", "answers a lone message without waiting for more input", processors, whenReady(checkAlone),
		"send a result as soon as a deliver frame is dealt with, and flush it; a bad body gets an answer with a failure"},
	{"batches", "answers every id of a batch exactly once", processors, whenReady(checkBatches),
		"answer every message, a filtered one with []; one read may bring several frames"},
	{"bodies", "answers empty, binary and large bodies", processors, whenReady(checkBodies),
		"a body is any bytes, up to max_message: read until the frame is whole, and answer what you cannot use with a failure"},
	{"forms", "takes messages in long and short form", processors, whenReady(checkForms),
		"a message is a map with a body, or a bare body with the port and metadata of the one before; all else is optional"},
	{"ids", "takes ids above 2^32", processors, whenReady(checkLargeIDs),
		"ids need 64 bits"},
	{"credit", "emits only what it has credit for", sources, checkCredit,
		"keep reading frames while there is no credit"},
	{"drain", "sends end after drain", sources, whenReady(checkDrain),
		`keep reading frames while you emit; after drain, stop and send ["end", {}]`},
	{"split", "takes frames that are split across reads", everyone, whenReady(checkSplit),
		"a read may return less than was asked for: repeat it until the length, and then the frame, is whole"},
	{"kinds", "skips frames of unknown kinds", everyone, whenReady(checkUnknownKinds),
		"ignore a frame whose kind you do not know, whatever it holds: later versions will add some"},
	{"fields", "skips unknown fields", everyone, checkUnknownFields,
		"ignore map keys that you do not know, whatever they hold: later versions will add some"},
	{"finish", "exits with status 0 after finish", everyone, whenReady(checkFinish),
		"on a finish frame, flush and exit with status 0; stdin stays open"},
	{"eof", "exits when its stdin ends", everyone, whenReady(checkEOF),
		"the end of stdin means that the supervisor has gone: exit, with any status"},
}

func whenReady(run func(*peer) error) func(*peer) error {
	return func(p *peer) error {
		if err := p.shakeHands(); err != nil {
			return err
		}
		return run(p)
	}
}

// sample is a body that most workers can make something of. One that cannot may fail it.
var sample = []byte(`{"id":1,"amount":12.5}`)

// usual returns messages as a supervisor most often spells them.
func usual(bodies ...[]byte) []any {
	messages := []any{fields{"body": bodies[0], "port": proto.PortIn}}
	for _, body := range bodies[1:] {
		messages = append(messages, body)
	}
	return messages
}

func samples(n int) []any { return usual(slices.Repeat([][]byte{sample}, n)...) }

func checkHello(p *peer) error {
	p.write(encode("configure", p.configure()))
	return p.await("hello", func() bool { return p.hello })
}

func checkAlone(p *peer) error {
	for range 3 {
		if err := p.ask("a lone message", samples(1)...); err != nil {
			return err
		}
	}
	return nil
}

func checkBatches(p *peer) error {
	// 24 entries are the fewest whose count takes a byte of its own.
	p.write(encode("deliver", p.deliver(samples(2)...)), encode("deliver", p.deliver(samples(24)...)), encode("deliver", p.deliver(samples(3)...)))
	if err := p.awaitAnswers("three batches in one write"); err != nil {
		return err
	}
	// A second answer to any of those would come before this one.
	return p.ask("the message after them", samples(1)...)
}

func checkBodies(p *peer) error {
	binary := make([]byte, 256)
	for i := range binary {
		binary[i] = byte(i)
	}
	for _, body := range []struct {
		what string
		data []byte
	}{
		{"an empty body", []byte{}},
		{"a body of all 256 byte values", binary},
		{"a body of 2 MiB", fmt.Appendf(nil, `{"id":1,"amount":12.5,"note":"%s"}`, bytes.Repeat([]byte("a"), 2<<20))},
	} {
		if err := p.ask(body.what, usual(body.data, body.data)...); err != nil {
			return err
		}
	}
	return nil
}

func checkForms(p *peer) error {
	full := fields{"body": sample, "port": proto.PortIn, "meta": map[string]string{"tier": "gold", "empty": "", "città": "東京"}, "again": true}
	if err := p.ask("long and bare messages mixed", full, sample, fields{"body": sample}, sample, full); err != nil {
		return err
	}
	bare := p.deliver(sample, sample)
	delete(bare, "flux_ids")
	p.write(encode("deliver", bare))
	return p.awaitAnswers("bare bodies with no flux_ids")
}

func checkLargeIDs(p *peer) error {
	p.firstID, p.nextID = math.MaxUint32, math.MaxUint32
	if err := p.ask("ids on both sides of 2^32", samples(2)...); err != nil {
		return err
	}
	return p.ask("ids above 2^32", samples(2)...)
}

// quiet is how long a source is watched for emits that it has no credit for.
const quiet = 150 * time.Millisecond

func checkCredit(p *peer) error {
	p.rationed = true
	if err := p.shakeHands(); err != nil {
		return err
	}
	for _, more := range []uint64{1, 3, 0} {
		if err := p.glance(func() bool { return p.ended }); err != nil {
			return err
		}
		p.write(encode("settle", p.settle(max(p.credit, p.emitted)+more)))
	}
	return nil
}

// glance is watch for something that need not come, as a source may have nothing to emit.
func (p *peer) glance(done func() bool) error {
	if err := p.watch(quiet, done); !errors.Is(err, errLate) && !errors.Is(err, errGone) {
		return err
	}
	return nil
}

func checkDrain(p *peer) error {
	if err := p.glance(func() bool { return p.ended || p.emitted > 0 }); err != nil {
		return err
	}
	p.write(encode("drain", fields{}))
	return p.awaitEnd()
}

func (p *peer) awaitEnd() error { return p.await("end", func() bool { return p.ended }) }

// prompt returns a frame that any worker must react to, and the wait for that.
func (p *peer) prompt(extra fields) (frame []byte, reaction func() error) {
	if p.ready.Source {
		return slices.Concat(encode("settle", with(p.settle(p.emitted+window), extra)), encode("drain", with(fields{}, extra))), p.awaitEnd
	}
	deliver := with(p.deliver(with(fields{"body": sample, "port": proto.PortIn}, extra), sample), extra)
	return encode("deliver", deliver), func() error { return p.awaitAnswers("two messages") }
}

func with(base, extra fields) fields {
	maps.Copy(base, extra)
	return base
}

func checkSplit(p *peer) error {
	frame, reaction := p.prompt(nil)
	p.trickle(frame, 3)
	return reaction()
}

// novel stands for what a later version may add.
var novel = fields{"later": []any{nil, -1.5, true, fields{"id": "x", "body": []byte{0xff}}}}

func checkUnknownKinds(p *peer) error {
	frame, reaction := p.prompt(nil)
	p.write(encode("weather", novel), encode("season", 7), frame)
	return reaction()
}

func checkUnknownFields(p *peer) error {
	p.write(encode("configure", with(p.configure(), novel)))
	if err := p.awaitReady(); err != nil {
		return err
	}
	frame, reaction := p.prompt(novel)
	p.write(frame)
	return reaction()
}

func checkFinish(p *peer) error {
	frame, reaction := p.prompt(nil)
	p.write(frame)
	if err := reaction(); err != nil {
		return err
	}
	p.write(encode("finish", fields{}))
	if err := p.awaitExit(); err != nil {
		return err
	}
	if exit := p.child.Exit(); !exit.Clean() {
		return fmt.Errorf("it ended with %s", exit)
	}
	return nil
}

func checkEOF(p *peer) error {
	p.closeInput()
	return p.awaitExit()
}
