package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gearbox-project/gearbox/chaos/programs"
	"github.com/gearbox-project/gearbox/internal/cli"
	"github.com/gearbox-project/gearbox/worker/bento"
)

func TestMain(m *testing.M) {
	engine := bento.Init()
	serveIfGear()
	programs.ServeIfAsked()
	testscript.Main(m, map[string]func(){"gearbox": func() { os.Exit(cli.Main(engine, "test")) }})
}

// short returns the settings for a share of a full run.
func short(t *testing.T, scale float64) settings {
	gearbox, err := exec.LookPath("gearbox")
	if err != nil {
		t.Fatal(err)
	}
	s := settings{gearbox: gearbox, dir: t.TempDir(), seed: 1, scale: scale, out: t.Output()}
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); t.Failed() && len(log) > 0 {
			t.Logf("the end of the log:\n%s", log[max(0, len(log)-8000):])
		}
	})
	return s
}

func TestKills(t *testing.T) {
	if err := runKills(t.Context(), short(t, 0.025)); err != nil {
		t.Fatal(err)
	}
}

func TestGenerated(t *testing.T) {
	s := short(t, 1)
	s.generation = generation{seeds: 48, parallel: 8, shrinks: 1}
	if err := runGenerated(t.Context(), s); err != nil {
		t.Fatal(err)
	}
}
