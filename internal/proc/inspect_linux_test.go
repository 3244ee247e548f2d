package proc

import (
	"os/exec"
	"testing"
	"testing/fstest"
)

func TestGroupUsageCountsTheWholeGroup(t *testing.T) {
	spec := shell(`"/proc/$PPID/exe" & wait`)
	spec.Env = mode("holds-memory").Env
	large, small := start(t, spec), start(t, shell(`echo 0; read line`))
	readNumber(t, large.Output())
	readNumber(t, small.Output())
	usage := GroupUsage([]int{large.PID, small.PID})
	if l, s := usage[large.PID], usage[small.PID]; len(usage) != 2 || l.Memory() < 60<<20 || l.CPU <= 0 || s.Memory() > 16<<20 {
		t.Errorf("got %+v", usage)
	}
}

func TestGroupUsageCountsDescendantsInOtherGroups(t *testing.T) {
	if _, err := exec.LookPath("timeout"); err != nil {
		unavailable(t, "timeout", err)
	}
	// timeout(1) leads a group of its own, and passes SIGTERM on to it.
	spec := shell(`timeout 600 "/proc/$PPID/exe" & read line; kill $!; wait`)
	spec.Env = mode("holds-memory").Env
	p := start(t, spec)
	defer p.Stop(patience)
	readNumber(t, p.Output())
	if usage := GroupUsage([]int{p.PID})[p.PID]; usage.Memory() < 60<<20 {
		t.Errorf("got %+v", usage)
	}
}

func TestMemoryLimit(t *testing.T) {
	for name, test := range map[string]struct {
		cgroup string
		files  map[string]string
		want   int64
	}{
		"no cgroups":      {},
		"v2 unlimited":    {"0::/\n", map[string]string{"memory.max": "max\n"}, 0},
		"v2 parent limit": {"0::/a/b\n", map[string]string{"a/b/memory.max": "900\n", "a/memory.max": "500\n"}, 500},
		"v1 unlimited":    {"4:memory:/\n", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0},
		"v1 container":    {"4:memory:/docker/x\n1:cpu:/\n0::/\n", map[string]string{"memory/memory.limit_in_bytes": "700\n"}, 700},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.cgroup)}}
		for file, text := range test.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := memoryLimit(root); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
