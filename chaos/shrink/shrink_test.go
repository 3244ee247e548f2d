package shrink

import (
	"testing"

	"github.com/gearbox-project/gearbox/chaos/shape"
)

func TestOnlyTheCauseIsLeft(t *testing.T) {
	const want = `{"input":"stdin","gears":[{"buffer":"system_window"}],"sink":"stdout","messages":3}`
	fails := func(s shape.Shape) bool {
		if err := s.Check(); err != nil {
			t.Errorf("asked about %s: %v", s, err)
		}
		return s.Has(shape.Windows)
	}
	for seed := range uint64(300) {
		if s := shape.Generate(seed); fails(s) {
			if got := Shrink(s, fails).String(); got != want {
				t.Errorf("seed %d shrank to %s", seed, got)
			}
		}
	}
}
