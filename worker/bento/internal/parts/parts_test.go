package parts

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
)

func payload() []byte { return []byte("payload") }

// try sends the parts that have not gone on, other than those called "x". It returns those, and the progress.
func try(progress []byte, bodies string, ordered bool) (sent string, next []byte) {
	account, split := Open(progress, payload), bytes.Fields([]byte(bodies))
	made := account.Split(nil, "", split, ordered)
	for i, body := range split {
		if !made[i].WasSent() && string(body) != "x" {
			made[i].Note(Arrived)
			sent += string(body)
		}
	}
	return sent, account.Progress(payload(), true)
}

func TestReplayKnowsPartsByBodyOrByPlace(t *testing.T) {
	for _, c := range []struct {
		first, second string
		ordered       bool
		want          string
	}{
		{"a x c", "a b c", true, "b"},
		{"a x c", "A B C", true, "B"},
		{"a x c", "c a b", true, "b"},
		{"a x c", "c a b", false, "b"},
		{"a x c", "A B c", false, "AB"},
		{"a x a", "a a a", true, "a"},
		{"a x c", "a b c d", true, "abcd"},
	} {
		_, progress := try(nil, c.first, c.ordered)
		if sent, _ := try(progress, c.second, c.ordered); sent != c.want {
			t.Errorf("%+v: the replay sent %q", c, sent)
		}
	}
}

func TestAHugeSplitIsKeptByPlace(t *testing.T) {
	bodies := []byte("x")
	for i := range 200_000 {
		bodies = strconv.AppendInt(append(bodies, ' '), int64(i), 10)
	}
	account, split := Open(nil, payload), bytes.Fields(bodies)
	made := account.Split(nil, "", split, true)
	for i := range made[1:] {
		made[i+1].Note(Arrived)
	}
	if sent, _ := try(account.Progress(payload(), true), "y"+string(bodies[1:]), true); sent != "y" {
		t.Errorf("the replay sent %.20q", sent)
	}
}

func FuzzProgress(f *testing.F) {
	_, progress := try(nil, "a x c", true)
	f.Add(progress)
	f.Fuzz(func(t *testing.T, progress []byte) {
		if sent, _ := try(slices.Clone(progress), "a b c", true); len(sent) > 3 {
			t.Errorf("it sent %q", sent)
		}
	})
}
