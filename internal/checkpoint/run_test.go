package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/cursor"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/flow"
	"github.com/gearbox-project/gearbox/internal/plan"
	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/internal/seal"
	"github.com/gearbox-project/gearbox/proto"
)

const (
	fileGear = "{name: src, type: bento, config: {bento: {input: {file: {paths: [in]}}}}}"
	job      = "gears: [" + fileGear + "]"
	service  = "gears: [" + fileGear + ", {name: feed, type: exec, config: {name: date}}]\nwires: [{from: feed.out, to: src.in}]"
)

// TestMain works in a directory that has the file which the jobs read.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "checkpoint")
	if err = errors.Join(err, os.Chdir(dir), os.WriteFile(filepath.Join(dir, "in"), nil, 0o600)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// planOf stands in for the engine, to which a gear called src is a file source that prints.
func planOf(t *testing.T, text string) *plan.Plan {
	t.Helper()
	s, err := scenario.Parse("s.yaml", []byte(text), scenario.Options{})
	check(t, err)
	checkAll := func(_ context.Context, requests []engine.Request) (verdicts []engine.Verdict) {
		for _, request := range requests {
			is := request.Gear.Name == "src"
			verdicts = append(verdicts, engine.Verdict{Traits: engine.Traits{OwnInput: is, ReadsOnlyFiles: is, Resumes: is, Stdout: is}})
		}
		return verdicts
	}
	p, err := plan.Make(s, plan.Options{MaxMessage: proto.DefaultMaxMessage, Engine: &engine.Engine{Check: checkAll}})
	check(t, err)
	return p
}

// rig is a run of the gear src, whose port out leads to an outlet.
type rig struct {
	*Run
	t       *testing.T
	gears   []*flow.Gear
	worker  *flow.Worker
	out     *flow.Outlet
	emitted uint64
}

func begin(t *testing.T, text string, options Options) *rig {
	t.Helper()
	run, err := Open(planOf(t, text), options)
	check(t, err)
	net := flow.NewNet(flow.Config{MaxMessage: proto.DefaultMaxMessage, Wake: func() {}})
	g := net.AddGear("src", flow.Policy{Replicas: 1}, nil, func() {})
	r := &rig{Run: run, t: t, gears: []*flow.Gear{g}, out: net.NewOutlet("stdout", func() {})}
	g.Connect(proto.PortOut, &r.out.Queue, proto.PortIn)
	check(t, run.Begin(net, r.gears, nil))
	r.worker = g.AddWorker(flow.Sizing{})
	r.worker.Serve(proto.Ready{Source: true})
	_, change := cursor.Begin(g.Kept(), cursor.Input{Identity: []byte("lines"), Paths: []string{"in"}})
	r.emit(change)
	return r
}

func (r *rig) emit(keep cursor.Kept, messages ...proto.Message) {
	frame := &proto.Emit{ID: r.emitted, Keep: keep}
	for _, m := range messages {
		frame.Items = append(frame.Items, proto.Item{Message: m, Port: proto.PortOut})
	}
	r.emitted += uint64(len(messages))
	check(r.t, r.worker.Emit(frame, time.Now()))
}

// read emits the records from first to last.
func (r *rig) read(first, last int64) {
	for n := first; n <= last; n++ {
		r.emit(cursor.Advance("in", cursor.Place{Count: n}), proto.Message{Body: fmt.Append(nil, "secret ", n)})
	}
}

// print settles a batch, and returns it.
func (r *rig) print() (messages []proto.Message) {
	for _, p := range r.out.Take() {
		messages = append(messages, p.Message)
	}
	r.out.Wrote(len(messages))
	return messages
}

func (r *rig) tick() { check(r.t, r.Store(r.Snapshot(r.gears))) }

func (r *rig) end(how Ending) Outcome {
	r.worker.Leave(nil)
	outcome := r.End(r.gears, how)
	check(r.t, outcome.Trouble)
	return outcome
}

func wantWords(t *testing.T, said any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(said); !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func filesIn(t *testing.T, dir string) map[string][]byte {
	files := map[string][]byte{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		if info, _ := entry.Info(); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private", path)
		}
		if !entry.IsDir() && entry.Name() != "gearbox.format" {
			files[entry.Name()], err = os.ReadFile(path)
		}
		return err
	}))
	return files
}

func TestOnlyWhatIsSettledIsPassedOverAfterAKill(t *testing.T) {
	options := Options{StateDir: t.TempDir()}
	r := begin(t, job, options)
	r.read(1, 3)
	r.tick()
	if len(filesIn(t, options.StateDir)) > 0 {
		t.Error("something is stored, and nothing is settled")
	}
	r.print()
	r.read(4, 5)
	r.tick()
	wantWords(t, begin(t, job, options).Notice(), `"src" goes on after record 3 of "in"`, "--from-start")
}

func TestStoredInputComesBackWholeAndStaysUntilSettled(t *testing.T) {
	options := Options{StateDir: t.TempDir(), StateKey: "key"}
	asData, err := (&proto.Envelope{ID: proto.NewUUID(time.Now()), Flags: 2, Data: map[string]any{"secret": []byte{1}}}).Message()
	check(t, err)
	large := proto.Message{ID: proto.NewUUID(time.Now()), Body: bytes.Repeat([]byte("secret"), 1<<20), Meta: map[string]string{"\xff": "\xfe"}}
	r := begin(t, job, options)
	r.emit(cursor.Advance("in", cursor.Place{Count: 2}), large, asData)
	outcome := r.end(Ending{Halt: flow.ErrStopped})
	wantWords(t, outcome.Interrupted, "after record 2", "stored 2 messages")
	if outcome.Stored != 2 || !errors.Is(outcome.Interrupted, ErrInterrupted) || !errors.Is(outcome.Interrupted, flow.ErrStopped) {
		t.Errorf("the outcome is %+v", outcome)
	}
	for name, data := range filesIn(t, options.StateDir) {
		if bytes.Contains(data, []byte("secret")) || bytes.Contains(data, []byte("file_")) {
			t.Errorf("%s is not encrypted", name)
		}
	}
	_, err = Open(planOf(t, job), Options{StateDir: options.StateDir})
	wantWords(t, err, "encrypted", "--state-key-file")

	begin(t, job, options) // This run is killed with nothing done, and the next after one message.
	r = begin(t, job, options)
	if got := r.print(); len(got) != 1 || !reflect.DeepEqual(got[0], large) {
		t.Error("the first message has changed")
	}
	r.tick()
	r = begin(t, job, options)
	if got := r.print(); len(got) != 1 || got[0].ID != asData.ID || got[0].ByteFields() != asData.ByteFields() || got[0].Envelope(false).Flags != 2 {
		t.Errorf("the rest is %+v", got)
	}
	r.tick()
	if names := slices.Collect(maps.Keys(filesIn(t, options.StateDir))); !slices.Equal(names, []string{recordName}) {
		t.Errorf("the files are %q", names)
	}
}

func TestStoredInputOutlivesAFailureToStoreItAgain(t *testing.T) {
	options := Options{StateDir: t.TempDir()}
	r := begin(t, service, options)
	r.read(1, 2)
	r.end(Ending{})
	r = begin(t, service, options)
	r.read(3, 4)
	check(t, os.MkdirAll(filepath.Join(options.StateDir, folderName, inputName(2), "in the way"), 0o700))
	r.worker.Leave(nil)
	if outcome := r.End(r.gears, Ending{}); outcome.Trouble == nil || outcome.Stored != 0 {
		t.Errorf("the outcome is %+v", outcome)
	}
	wantWords(t, begin(t, service, options).Notice(), "after record 2", "2 messages")
}

func TestWhatRefusesAJobAndNeverAService(t *testing.T) {
	for name, c := range map[string]struct{ from, to, shorten, refusal string }{
		"nothing":         {},
		"its spelling":    {from: "name: src, type: bento", to: "type: 'bento', # a comment\n name: \"src\""},
		"its meaning":     {from: "[in]", to: "[in], delete_on_finish: true", refusal: "scenario has changed"},
		"an output file":  {shorten: "out", refusal: `out" is shorter than the job left it (0 bytes, and it had 5)`},
		"redirected file": {shorten: "stdout", refusal: "restore it from a copy and use >>"},
	} {
		for _, text := range []string{job, service} {
			dir := t.TempDir()
			stdout, err := os.Create(filepath.Join(dir, "stdout"))
			check(t, err)
			defer stdout.Close()
			options := Options{StateDir: t.TempDir(), Stdout: stdout}
			r := begin(t, text, options)
			r.emit(cursor.StartAt(filepath.Join(dir, "out"), cursor.Start{}))
			r.read(1, 1)
			r.print()
			check(t, errors.Join(os.WriteFile(stdout.Name(), []byte("line\n"), 0o600), os.WriteFile(filepath.Join(dir, "out"), []byte("line\n"), 0o600)))
			r.end(Ending{Drained: true})
			begin(t, text, options).end(Ending{Drained: true}) // A run that writes nothing still knows the files.

			if c.shorten != "" {
				check(t, os.Truncate(filepath.Join(dir, c.shorten), 0))
			}
			changed := strings.Replace(text, c.from, c.to, 1)
			_, err = Open(planOf(t, changed), options)
			if text == job && c.refusal != "" {
				wantWords(t, err, c.refusal, "--from-start")
			} else if err != nil {
				t.Errorf("%s: %v", name, err)
			}
			options.FromStart = true
			if r := begin(t, changed, options); r.Notice() != nil || len(filesIn(t, options.StateDir)) > 0 {
				t.Errorf("%s: it did not start over", name)
			}
		}
	}
}

func TestFinishedJobLeavesNothingAndAServiceItsPlaces(t *testing.T) {
	for _, text := range []string{job, service} {
		options := Options{StateDir: t.TempDir()}
		r := begin(t, text, options)
		r.read(1, 2)
		reading, _ := cursor.Begin(r.gears[0].Kept(), cursor.Input{Identity: []byte("lines")})
		r.emit(reading.MoveTo(1))
		r.print()
		r.tick()
		if outcome := r.end(Ending{Drained: true}); outcome.Interrupted != nil || (len(filesIn(t, options.StateDir)) == 0) != (text == job) {
			t.Errorf("%s: the outcome is %+v", text, outcome)
		}
	}
}

func TestJobWhoseGearNeedsMendingMayBeMended(t *testing.T) {
	mended := strings.Replace(job, "[in]", "[in], delete_on_finish: true", 1)
	options := Options{StateDir: t.TempDir()}
	for i, text := range []string{job, mended, job, mended} {
		r := begin(t, text, options)
		if i > 0 {
			wantWords(t, r.Notice(), fmt.Sprint("after record ", i))
		}
		r.read(int64(i+1), int64(i+1))
		r.print()
		r.tick()
		r.end(Ending{NeedsMending: true})
	}
}

// A job that an earlier release has left unfinished is refused if this changes.
func TestFingerprintIsStable(t *testing.T) {
	wantWords(t, fmt.Sprintf("%x", fingerprintOf(planOf(t, service))), "f28ca7dee5b59dd9")
}

func TestDamageIsAnErrorWithTheCure(t *testing.T) {
	options := Options{StateDir: t.TempDir()}
	r := begin(t, service, options)
	r.read(1, 2)
	r.end(Ending{})
	p := planOf(t, service)
	for name, whole := range filesIn(t, options.StateDir) {
		path := filepath.Join(options.StateDir, folderName, name)
		for i := range whole {
			for _, damaged := range [][]byte{whole[:i], slices.Concat(whole[:i], []byte{^whole[i]}, whole[i+1:])} {
				check(t, os.WriteFile(path, damaged, 0o600))
				_, err := Open(p, options)
				wantWords(t, err, path, "--from-start")
			}
		}
		check(t, os.WriteFile(path, whole, 0o600))
	}
}

func FuzzReadItems(f *testing.F) {
	var file bytes.Buffer
	_ = writeItems(&file, seal.Sealer{}, slices.Values([]message{{Queue: "stdout", Body: []byte("a")}, {}}))
	f.Add(file.Bytes())
	f.Fuzz(func(_ *testing.T, data []byte) {
		_ = readItems(bytes.NewReader(data), int64(len(data)), seal.Sealer{}, func(m *message) { m.leftover() })
	})
}

func TestStoredCopiesOfOneMessageDoNotPassForEachOther(t *testing.T) {
	options := Options{StateDir: t.TempDir()}
	r, twin := begin(t, service, options), proto.Message{ID: proto.NewUUID(time.Now()), Body: []byte("a")}
	r.emit(nil, twin, twin)
	r.end(Ending{})
	if back := begin(t, service, options).out.Take(); len(back) != 2 || back[0].Identity() == back[1].Identity() {
		t.Errorf("they come back as %+v", back)
	}
}
