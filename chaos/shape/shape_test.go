package shape

import (
	"reflect"
	"testing"
)

func TestALongRunDrawsEveryPart(t *testing.T) {
	type row struct {
		table *part
		name  string
	}
	drawn := map[row]bool{}
	for seed := range uint64(500) {
		s := Generate(seed + 1)
		for _, c := range s.choices() {
			drawn[row{&c.table[0], *c.name}] = true
		}
	}
	for _, table := range [][]part{inputs, steps, buffers, batches, tunings, lanes, wrappers, sinks, policies, poisons, faults} {
		for _, p := range table {
			if !drawn[row{&table[0], p.name}] {
				t.Errorf("no seed has %q", p.name)
			}
		}
	}
}

func TestASeedHasOneShapeWhichItsTextGivesBack(t *testing.T) {
	for seed := range uint64(50) {
		text := Generate(seed).String()
		parsed, err := Parse(text)
		if err != nil || parsed.Scenario(0) != Generate(seed).Scenario(0) || !reflect.DeepEqual(parsed.Terms(), Generate(seed).Terms()) {
			t.Errorf("seed %d: %s came back as %s, %v", seed, text, parsed, err)
		}
	}
}

func TestParseRefusesWhatCannotRun(t *testing.T) {
	for _, text := range []string{
		`{`,
		`{}`,
		`{"input":"nosuch","gears":[{}],"sink":"stdout","messages":3}`,
		`{"input":"stdin","gears":[{}],"sink":"sync_response","messages":3}`,
		`{"input":"stdin","gears":[{"steps":[{"part":"exec"}]}],"sink":"stdout","messages":3}`,
		`{"input":"stdin","gears":[{}],"sink":"stdout","messages":3,"fault":"kill"}`,
	} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
