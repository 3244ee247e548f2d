package sql

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // The command line, parsed later, can override it.
}

// faultError is an error that is its own fault.
type faultError fault

func (faultError) Error() string { return "refused" }

func faultOfModel(err error) fault {
	f, _ := errors.AsType[faultError](err)
	return fault(f)
}

// A modelServer commits a group, or rolls all of it back. A call's first argument is its number.
type modelServer struct {
	faults map[int]fault
	// shy calls fail in company only, as in a deadlock.
	shy          map[int]bool
	places       bool
	written      []int
	groups, sent int
}

func (m *modelServer) run(group []*call) (int, error) {
	m.groups, m.sent = m.groups+1, m.sent+len(group)
	var numbers []int
	for i, c := range group {
		number := c.args[0].(int)
		f, fails := m.faults[number]
		if !fails && m.shy[number] && len(group) > 1 {
			f, fails = ofServer, true
		}
		if fails && m.places {
			return i, faultError(f)
		} else if fails {
			return nowhere, faultError(f)
		}
		numbers = append(numbers, number)
	}
	m.written = append(m.written, numbers...)
	return nowhere, nil
}

func numbered(count int) (calls []*call) {
	for i := range count {
		calls = append(calls, &call{statement: statement{kind: writing}, args: []any{i}})
	}
	return calls
}

func TestEachCallEndsAsItWouldAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		calls := numbered(rapid.IntRange(1, 200).Draw(t, "count"))
		anyCall := rapid.IntRange(0, len(calls)-1)
		server := modelServer{
			faults: rapid.MapOf(anyCall, rapid.SampledFrom([]fault{ofData, ofData, ofData, ofData, ofUnknown, ofServer})).Draw(t, "faults"),
			shy:    rapid.MapOf(anyCall, rapid.Just(true)).Draw(t, "shy"),
			places: rapid.Bool().Draw(t, "places"),
		}
		outage := runInOrder(calls, server.run, faultOfModel, false)
		var want []int
		stopped := false
		for i, c := range calls {
			f, fails := server.faults[i]
			stopped = stopped || f == ofServer
			if (c.err != nil) != (fails || stopped) || metOutage(c) != stopped {
				t.Fatalf("call %d ended with %#v", i, c.err)
			}
			if c.err == nil {
				want = append(want, i)
			}
		}
		if !slices.Equal(server.written, want) || (outage != nil) != stopped {
			t.Fatalf("it wrote %v and returned %v, want %v", server.written, outage, want)
		}
	})
}

func TestOneBadCallCostsFewGroups(t *testing.T) {
	for bad := range 1000 {
		for places, most := range map[bool]int{true: 4, false: 22} {
			server := modelServer{faults: map[int]fault{bad: ofData}, places: places}
			_ = runInOrder(numbered(1000), server.run, faultOfModel, false)
			if server.groups > most {
				t.Fatalf("call %d took %d groups to find, want at most %d", bad, server.groups, most)
			}
		}
	}
}

func TestManyBadCallsAreNotSentOverAndOver(t *testing.T) {
	for _, every := range []int{1, 2, 3, 10, 100} {
		for _, places := range []bool{true, false} {
			server := modelServer{faults: map[int]fault{}, places: places}
			for i := 0; i < 1000; i += every {
				server.faults[i] = ofData
			}
			_ = runInOrder(numbered(1000), server.run, faultOfModel, false)
			if server.sent > 10_000 || server.groups > 1700 {
				t.Errorf("with one in %d bad, it sent %d calls in %d groups", every, server.sent, server.groups)
			}
		}
	}
}

func TestALostConnectionIsNotSplit(t *testing.T) {
	calls, server := numbered(10), modelServer{faults: map[int]fault{5: ofConnection}, places: true}
	outage := runInOrder(calls, server.run, faultOfModel, false)
	if server.groups != 1 || !connector.IsOutage(outage) || !metOutage(calls[0]) || !metOutage(calls[9]) {
		t.Errorf("it sent %d groups, and returned %v", server.groups, outage)
	}
}

func TestAGroupKeepsToItsLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		large := strings.Repeat("x", mostGroupBytes)
		calls := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *call {
			args := make([]any, rapid.IntRange(1, 30_000).Draw(t, "args"))
			args[0] = large[:rapid.IntRange(0, len(large)).Draw(t, "bytes")]
			return &call{statement: statement{kind: kind(rapid.IntRange(0, 2).Draw(t, "kind"))}, args: args}
		}), 1, 6).Draw(t, "calls")
		group := groupOf(calls)
		bytes, args := group[0].size(), len(group[0].args)
		for _, c := range group[1:] {
			bytes, args = bytes+c.size(), args+len(c.args)
			if bytes > mostGroupBytes || args > mostGroupArgs || c.kind == solitary || c.kind != group[0].kind {
				t.Fatalf("a group of %d is too many", len(group))
			}
		}
	})
}
