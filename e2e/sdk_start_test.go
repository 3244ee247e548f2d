package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-plugin"

	"github.com/gearbox-project/gearbox/internal/plug"
	"github.com/gearbox-project/gearbox/proto"
)

// futureGear is a worker or a plugin from a later release.
var futureGear = program("future-gear", func() {
	if os.Getenv(proto.WorkerEnv) != "" {
		_ = proto.NewConn(os.Stdin, os.Stdout, 0).Send(&proto.Hello{Protocol: 99})
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	handshake := plug.Handshake
	handshake.ProtocolVersion = 99
	plugin.Serve(&plugin.ServeConfig{HandshakeConfig: handshake, Plugins: plugin.PluginSet{plug.Name: new(plug.Plugin)}})
})

// wantOneCure checks that a run ended with one error and its hint, and did not try again first.
func wantOneCure(p *process, problem, cure string) {
	p.t.Helper()
	log := p.run(1).wantStdout("").wantStderr(problem, "hint: "+cure).stderr.String()
	if strings.Count(log, problem) != 1 || strings.Count(log, "hint: ") != 1 || strings.Contains(log, "worker died") {
		p.t.Error("want the error and its hint once")
	}
}

// ownTemp gives the rig's commands a TMPDIR whose path is short enough for a socket.
func (r *rig) ownTemp() string {
	dir, err := os.MkdirTemp("/tmp", "gearbox")
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, os.RemoveAll(dir)) })
	r.env = append(r.env, "TMPDIR="+dir)
	return dir
}

func wantNoPluginFiles(t *testing.T, dir string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasPrefix(filepath.Base(path), "plugin") {
			t.Errorf("left behind: %s", path)
		}
		return err
	}))
}

func TestWrongProtocolVersion(t *testing.T) {
	t.Parallel()
	for _, gearType := range []string{"worker", "plugin"} {
		t.Run(gearType, func(t *testing.T) {
			r := sdkRig{newRig(t), gearType, []string{futureGear}}
			temp := r.ownTemp()
			for _, run := range []*process{r.pipe("", "").feed("a\n"), r.source("", "")} {
				wantOneCure(run, "speaks protocol version 99, and this gearbox speaks 1", "build it with the SDK of this release")
			}
			wantNoPluginFiles(t, temp)
		})
	}
}

func TestPluginChecksum(t *testing.T) {
	r := sdkRig{newRig(t), "plugin", []string{"./gear"}}
	script := "#!/bin/sh\nexec " + sdkGear + "\n"
	must(t, os.Chmod(r.path(r.write("gear", script)), 0o700))
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(script)))
	const cure = "if you trust this build, put its checksum in sha256"

	wantOneCure(r.pipe("sha256: "+strings.Repeat("a", 64), "").feed("a\n"), "is "+sum+", not the sha256 given", cure)

	// The file is checked again before each restart.
	run := r.pipe("sha256: "+strings.ToUpper(sum), "")
	stdin := run.openStdin()
	run.start()
	send(t, stdin, "a\n")
	run.awaitStdout("a\n")
	r.write("gear", script+"# changed\n")
	send(t, stdin, "exit\n")
	run.wait(1).wantStdout("a\n").wantStderr("not the sha256 given", cure)
}

func TestPluginLeavesNoFiles(t *testing.T) {
	r := sdkRig{newRig(t), "plugin", []string{sdkGear}}
	temp := r.ownTemp()
	r.state = filepath.Join(temp, "state")
	r.pipe("", "attempts: 1").feed("a\nexit\nb\n").run(3).wantStdout("a\nb\n")
	wantNoPluginFiles(t, temp)

	run := r.source("count: 1, then: wait", "").start()
	run.awaitStdout("first 0")
	run.signal(os.Kill).wait(-1)
	wantNoPluginFiles(t, temp)
}

func TestWrongGearTypeIsExplained(t *testing.T) {
	r := newPythonRig(t)
	needs(t, "cat")
	wantOneCure(r.command("pipe", "--type", "plugin", "--", "cat").feed("a\n"), "ended without a plugin's handshake", "a plugin calls worker.Serve")
	wantOneCure(r.command("pipe", "--type", "worker", "--", "cat").feed("a\n"), "does not speak Gearbox's frames", "a plain command needs type exec")
	r.gearType = "plugin"
	r.pipe("", "").feed("a\n").run(1).wantStderr("ended without a plugin's handshake", "--type worker")
}

func TestSDKRunByHandSaysWhatItIs(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		cmd := exec.Command(r.argv[0], r.argv[1:]...)
		cmd.Env = append(os.Environ(), r.env...)
		newProcess(t, cmd).run(1).wantStderr("this program is a gear for Gearbox", "hint: try it with gearbox pipe --type worker -- ")
	})
}
