package e2e

import (
	"os"
	"testing"
)

func TestDynamicMemberHasBracketsAndIsListedAsPosted(t *testing.T) {
	r := newRig(t)
	run, p := r.serveDynamic(dynamicIn)
	p.want(200, "POST /inputs/x", `{generate: {count: 1, mapping: 'root = "étés"[:3]'}, processors: [{mapping: 'root = content().string()[1:]'}]}`)
	p.awaitStopped("/inputs", "x")
	wantContains(t, "the listing", p.want(200, "GET /inputs", ""), "[:3]", "[1:]")
	run.signal(os.Interrupt).wait(0).wantStdout("té\n")
}
