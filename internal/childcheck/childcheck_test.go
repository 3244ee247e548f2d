package childcheck_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/childcheck"
	"github.com/gearbox-project/gearbox/internal/engine"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/internal/scenario"
)

func TestMain(m *testing.M) {
	if os.Getenv(engine.WorkerEnv) == engine.AsChecker {
		fmt.Println("a program may print before it serves")
		fmt.Fprintln(os.Stderr, childcheck.Serve(playCheck))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

var (
	spoiled bool
	hoard   [][]byte
)

// playCheck does what the gear's name says.
func playCheck(request engine.Request) engine.Verdict {
	dir, _ := os.Getwd()
	if spoiled {
		panic("an earlier gear is to blame")
	}
	switch request.Gear.Name {
	case "panics":
		go panic("boom\x1b[0m")
		time.Sleep(time.Hour)
	case "fatal":
		new(sync.Mutex).Unlock()
	case "exits":
		fmt.Fprintln(os.Stderr, strings.Repeat("x", 1<<20)+"\ngoodbye")
		os.Exit(0)
	case "hangs":
		time.Sleep(time.Hour)
	case "grows":
		for len(hoard) < 2000 {
			hoard = append(hoard, []byte(strings.Repeat("x", 1<<20)))
		}
		time.Sleep(time.Hour)
	case "spoils":
		spoiled = true
	case "chats":
		_, _ = io.Copy(io.Discard, os.Stdin)
		fmt.Print(strings.Repeat("\x00", 1<<20))
	case "spawns":
		sleeper := exec.Command("sleep", "3600")
		sleeper.Stderr = os.Stderr
		if err := sleeper.Start(); err != nil {
			panic(err)
		}
	case "warns":
		return warningOf(request)
	}
	return engine.Verdict{Traits: engine.Traits{Settings: map[string]any{"pid": os.Getpid(), "dir": dir, "env": os.Getenv("WORD")}}}
}

func warningOf(request engine.Request) engine.Verdict {
	problem := request.Gear.Problem("supervise.attempts", fmt.Sprintf("\xff %+v", *request.Gear.Bento.Content[1]), request.Binary)
	problem.Warning = true
	return engine.Verdict{
		Problems: scenario.Problems{problem},
		Traits:   engine.Traits{Settings: map[string]any{"a": 1, "b": int64(2), "c": ""}, Endpoints: []engine.Endpoint{{Path: "/x", Guarded: true}}},
	}
}

// requestsFor puts the first gear on line 2. Each is a name, and perhaps more keys.
func requestsFor(t *testing.T, gears ...string) (requests []engine.Request) {
	t.Helper()
	t.Parallel()
	text := "gears:\n"
	for _, gear := range gears {
		text += "  - {type: bento, name: " + gear + "}\n"
	}
	s, err := scenario.Parse("s.yaml", []byte(text), scenario.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, gear := range s.Gears {
		requests = append(requests, engine.Request{Gear: gear})
	}
	return requests
}

func TestFailureIsChargedToItsGearAndTheOthersAreChecked(t *testing.T) {
	for gear, want := range map[string]string{
		"panics": `its check died (exit status 2): panic: boom\x1b[0m`,
		"fatal":  "fatal error: sync: unlock of unlocked mutex",
		"exits":  "its check died (exit status 0): goodbye",
		"hangs, supervise: {start_timeout: 100ms}": "did not end within start_timeout (100ms)",
		"grows, supervise: {memory: 200MiB}":       "more memory than supervise.memory (200 MiB)",
		"grows":                                    "iB of memory",
	} {
		t.Run(gear, func(t *testing.T) {
			if strings.HasPrefix(gear, "grows") && !proc.CanMeasureMemory() {
				t.Skip("memory cannot be measured here")
			}
			verdicts := childcheck.Check(t.Context(), requestsFor(t, "before", gear, "after"))
			name, _, _ := strings.Cut(gear, ",")
			got := verdicts[1].Problems.Errors().Error()
			if !strings.HasPrefix(got, fmt.Sprintf("s.yaml:3: gear %q: ", name)) || !strings.Contains(got, want+"\nhint: ") {
				t.Errorf("got %q, want %q", got, want)
			}
			if verdicts[0].Traits.Settings == nil || verdicts[2].Traits.Settings == nil {
				t.Errorf("the others got %v and %v", verdicts[0], verdicts[2])
			}
		})
	}
}

func TestNoGearIsBlamedForAnother(t *testing.T) {
	for _, verdict := range childcheck.Check(t.Context(), requestsFor(t, "chats", "spoils", "innocent")) {
		if verdict.Problems != nil {
			t.Error(verdict.Problems)
		}
	}
}

func TestGearsShareAChildOnlyWithTheSameEnvAndDir(t *testing.T) {
	dir := t.TempDir()
	verdicts := childcheck.Check(t.Context(), requestsFor(t,
		"a", "b, supervise: {env: {WORD: hello}}", "c, supervise: {dir: '"+dir+"'}", "d, supervise: {memory: 1GiB}"))
	at := func(i int, key string) any { return verdicts[i].Traits.Settings[key] }
	if at(0, "pid") != at(3, "pid") || at(1, "env") != "hello" || at(2, "dir") != dir || at(2, "env") != "" || at(3, "dir") == dir {
		t.Errorf("got %+v", verdicts)
	}
}

func TestRequestAndVerdictArriveWhole(t *testing.T) {
	requests := requestsFor(t, "warns, config: {bento: {key: 'value'}},\n    supervise: {\n    attempts: 2}")
	requests[0].Binary = "/bin/engine"
	got, want := childcheck.Check(t.Context(), requests)[0], warningOf(requests[0])
	if !reflect.DeepEqual(got, want) || got.Problems[0].Line != 4 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestNothingIsLeftRunning(t *testing.T) {
	group := childcheck.Check(t.Context(), requestsFor(t, "spawns"))[0].Traits.Settings["pid"].(int)
	// The orphan is a zombie until init gets round to it, and counts as a member if init never does.
	isGone := func() bool {
		return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) || (proc.CanMeasureMemory() && proc.Memory(proc.Members([]int{group})[group]) == 0)
	}
	for deadline := time.Now().Add(time.Minute); !isGone(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the child's group lives on")
		}
	}
}

func TestEndOfTheContextEndsTheChecks(t *testing.T) {
	requests := requestsFor(t, "hangs, supervise: {start_timeout: 1h}", "after")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	for _, verdict := range childcheck.Check(ctx, requests) {
		if !strings.Contains(verdict.Problems.Error(), "cut short") {
			t.Errorf("got %+v", verdict)
		}
	}
}
