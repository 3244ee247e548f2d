package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/supervisor"
)

func TestSlidingWindowIsNeverWrittenAgainInPart(t *testing.T) {
	const config = `input: {generate: {count: 30, interval: 100ms, mapping: root = counter()}}
buffer: {system_window: {size: 1200ms, slide: 300ms}}
pipeline: {processors: [{mapping: 'root = content().string() + "@" + @window_end_timestamp'}, {archive: {format: lines}}]}
output: {file: {path: sub/out.txt}}`
	inRigs(t, map[string]func(*rig){
		"kill": func(r *rig) { r.killWorker("main") },
		"refusal": func(r *rig) {
			must(r.t, os.Rename(r.path("sub"), r.path("away")))
			r.write("sub", "")
			r.await("main", "a refusal", func(g supervisor.GearStatus) bool { return strings.Contains(g.Detail, "retry") })
			must(r.t, os.Remove(r.path("sub")))
			must(r.t, os.Rename(r.path("away"), r.path("sub")))
		},
	}, func(r *rig, upset func(*rig)) {
		run := r.scenario(config).start()
		windows := func() map[string]map[string]int {
			all := map[string]map[string]int{}
			for line := range strings.FieldsSeq(r.read("sub/out.txt")) {
				id, end, _ := strings.Cut(line, "@")
				if all[end] == nil {
					all[end] = map[string]int{}
				}
				all[end][id]++
			}
			return all
		}
		eventually(r.t, "five windows", func() bool { return len(windows()) >= 5 })
		upset(r)
		run.wait(0)
		times := map[string]int{}
		for end, ids := range windows() {
			least, most := 99, 0
			for id, count := range ids {
				times[id]++
				least, most = min(least, count), max(most, count)
			}
			if least != most {
				r.t.Errorf("the window that ends at %s has some messages more often than others: %v", end, ids)
			}
		}
		for id, count := range times {
			if count != 4 || len(times) != 30 {
				r.t.Errorf("message %s of %d is in %d windows", id, len(times), count)
			}
		}
	})
}
