package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/gearbox-project/gearbox/internal/link"
	"github.com/gearbox-project/gearbox/internal/proc"
	"github.com/gearbox-project/gearbox/proto"
)

// converse starts the gear with the test for its supervisor, and sends it frames.
func (r sdkRig) converse(settings map[string]any, frames ...proto.Frame) *link.Worker {
	path, err := proc.Find(r.argv[0], "")
	must(r.t, err)
	transport := link.Frames(proto.DefaultMaxMessage)
	if r.gearType == "plugin" {
		transport = link.Plugin{Path: path, MaxMessage: proto.DefaultMaxMessage}.Transport()
	}
	keeper := proc.NewKeeper()
	w, err := link.Start(keeper, proc.Spec{Path: path, Args: r.argv[1:], Env: r.env, Dir: r.dir}, transport, func(line string) { r.t.Log(line) })
	must(r.t, err)
	timer := time.AfterFunc(patience, w.Kill)
	r.t.Cleanup(func() {
		timer.Stop()
		must(r.t, keeper.Close())
		w.Wait()
	})
	must(r.t, w.Send(&proto.Configure{Protocol: proto.Version, Settings: settings, MaxMessage: proto.DefaultMaxMessage}))
	must(r.t, w.Send(frames...))
	return w
}

// nextFrameOf passes over frames of other kinds.
func nextFrameOf[F proto.Frame](t *testing.T, w *link.Worker) F {
	t.Helper()
	for {
		frame, err := w.Recv()
		must(t, err)
		if wanted, ok := frame.(F); ok {
			return wanted
		}
	}
}

func batchOf(bodies ...string) *proto.Deliver {
	batch := new(proto.Deliver)
	for _, body := range bodies {
		batch.Items = append(batch.Items, proto.Item{Port: proto.PortIn, Message: proto.Message{ID: proto.NewUUID(time.Now()), Body: []byte(body)}})
	}
	return batch
}

func TestSDKAnswersASlowBatchAsItGoes(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		batch := batchOf("id", "sleep 10", "id", "sleep 10", "await gate")
		w := r.converse(nil, batch)
		var bodies []string
		for len(bodies) < 4 {
			for _, answer := range nextFrameOf[*proto.Result](t, w).Answers {
				bodies = append(bodies, string(answer.Outputs[0].Body))
			}
		}
		if bodies[0] != batch.Items[0].ID.String() || bodies[2] != batch.Items[2].ID.String() {
			t.Errorf("the ids that it saw: %q, of %v", bodies, batch.Items)
		}
	})
}

func TestSDKReportsMetrics(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		w := r.converse(nil, batchOf("measure 9", "measure 7"))
		got := map[string]float64{}
		collect := func(events float64) {
			for got["events"] < events {
				for _, s := range nextFrameOf[*proto.Metrics](t, w).Samples {
					series := fmt.Sprint(s.Type, " ", s.Name, " ", s.Labels["tier"])
					if s.Type == proto.Gauge {
						got[series] = 0
					}
					got[series] += s.Value
					got["events"] += float64(s.Count)
				}
			}
		}
		collect(2) // An idle worker reports by itself, and a finishing one at once.
		last := batchOf("measure 4")
		last.ID = 2
		_ = w.Send(last, &proto.Finish{}) // It may be gone before the write returns.
		collect(3)
		want := map[string]float64{"counter orders gold": 6, "gauge depth ": 4, "timer call ": 0.75, "events": 3}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestSDKSourceHearsOfRefusals(t *testing.T) {
	eachSDK(t, func(t *testing.T, r sdkRig) {
		w := r.converse(map[string]any{"count": 2}, &proto.Settle{Credit: 8})
		for emitted := 0; emitted < 2; {
			emitted += len(nextFrameOf[*proto.Emit](t, w).Items)
		}
		must(t, w.Send(&proto.Settle{Credit: 8, Refused: proto.AddID(nil, 1)}, &proto.Settle{Credit: 8, Done: proto.AddID(nil, 0)}))
		nextFrameOf[*proto.End](t, w)
		wantText(t, "what was settled", r.read("settled"), "1 refused\n0 done\n")
	})
}

func TestSDKsConform(t *testing.T) {
	t.Parallel()
	for name, newSDKRig := range map[string]func(*testing.T) sdkRig{
		"go":     func(t *testing.T) sdkRig { return sdkRig{newRig(t), "worker", []string{sdkGear}} },
		"python": newPythonRig,
	} {
		for _, role := range []struct{ name, settings, checks string }{
			{"processor", "{}", "ok    batches"},
			{"source", `{"count": 1000000000}`, "ok    credit"},
		} {
			t.Run(name+" "+role.name, func(t *testing.T) {
				r := newSDKRig(t)
				run := r.command(append([]string{"conform", "--timeout", patience.String(), "--settings", role.settings, "--"}, r.argv...)...)
				defer func() { t.Log(run.stdout.String()) }()
				wantContains(t, "the report", run.run(0).stdout.String(), role.checks, "ok    eof", "checks passed")
			})
		}
	}
}

func TestConformRefusesAPlainCommand(t *testing.T) {
	r := newRig(t)
	needs(t, "cat")
	report := r.command("conform", "--", "cat").run(1).stdout.String()
	if wantContains(t, "the report", report, "FAIL  hello", "hint: a plain command needs type exec", "1 of 1 check failed"); strings.Contains(report, "ok  ") {
		t.Errorf("something passed:\n%s", report)
	}
	r.command("conform", "--", "./missing").run(1).wantStderr("does not exist\nhint: ")
	r.command("conform", "--settings", "[1]", "--", "cat").run(2).wantStderr("--settings must be")
	r.command("conform").run(2)
}
