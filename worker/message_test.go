package worker

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/gearbox-project/gearbox/proto"
)

func newMessage() *Message { return &Message{gear: &Gear{port: "first"}} }

func TestOutputsKeepWhatTheyWereSentWith(t *testing.T) {
	shared := map[string]string{"tier": "gold"}
	m, buffer := newMessage(), []byte("a")
	answer := m.handle(&proto.Item{Message: proto.Message{Meta: shared}}, func(m *Message) error {
		m.Send(buffer)
		buffer[0] = 'b'
		m.SetMeta("step", "1")
		m.SendTo("other", buffer)
		m.AllMeta()["tier"] = "lead"
		m.SetMeta("step", "")
		m.SetMeta("tier", "")
		m.Send(nil)
		return nil
	})
	next := m.handle(&proto.Item{Message: proto.Message{Meta: shared}}, func(m *Message) error {
		m.Send([]byte(m.Meta("tier")))
		return nil
	})

	var got string
	for _, output := range append(answer.Outputs[:3:3], next.Outputs...) {
		got += fmt.Sprintf("%s %q %v inherits=%t\n", output.Port, output.Body, output.Meta, output.Meta == nil)
	}
	const want = `first "a" map[] inherits=true
other "b" map[step:1 tier:gold] inherits=false
first "" map[] inherits=false
first "gold" map[] inherits=true
`
	if got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	if !maps.Equal(shared, map[string]string{"tier": "gold"}) {
		t.Errorf("the metadata that the inputs share became %v", shared)
	}
}

func TestAnErrorTakesBackTheOutputs(t *testing.T) {
	down := errors.New("down")
	for err, retry := range map[error]bool{down: false, Retry(down): true, fmt.Errorf("calling: %w", Retry(down)): true} {
		answer := newMessage().handle(new(proto.Item), func(m *Message) error {
			m.Send([]byte("half"))
			return err
		})
		if f := answer.Failure; len(answer.Outputs) > 0 || f == nil || string(f.Reason) != err.Error() || f.Retry != retry || !errors.Is(err, down) {
			t.Errorf("%v gave %+v with %+v", err, answer, f)
		}
	}
	if err := Retry(nil); err != nil {
		t.Errorf("Retry(nil) = %v", err)
	}
}
