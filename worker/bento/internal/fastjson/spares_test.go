package fastjson

import "testing"

func TestSparesAreUsedAgainOnlyOnceReclaimed(t *testing.T) {
	var spares Spares
	want := func(document any, text string) {
		t.Helper()
		if got, _ := Append(nil, document); string(got) != text {
			t.Errorf("got %s, want %s", got, text)
		}
	}
	const first, second, third = `{"a":{"b":1},"c":[{"d":2}]}`, `{"e":{},"f":{"g":3}}`, `[{"h":4},{},{"i":5},{}]`
	want(spares.Decode([]byte(first), all), first)
	spares.Reclaim()
	kept := spares.Decode([]byte(second), all)
	spares.Disown()
	for range 2 {
		want(spares.Decode([]byte(third), all), third)
		spares.Reclaim()
	}
	want(kept, second)

	empty := []byte(`{}`)
	if allocations := testing.AllocsPerRun(10, func() { spares.Decode(empty, all); spares.Reclaim() }); allocations > 0 {
		t.Errorf("an object took %v allocations", allocations)
	}
}
