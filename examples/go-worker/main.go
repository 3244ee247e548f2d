// Go-worker splits each order into payments of at most a set amount.
package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/gearbox-project/gearbox/worker"
)

func main() {
	gear := worker.Connect()
	most, _ := gear.Settings["most"].(uint64)
	if most == 0 {
		gear.Fail(errors.New("settings.most must be a whole number above zero"))
	}
	payments := gear.Counter("payments")

	gear.Serve(func(m *worker.Message) error {
		var order struct {
			ID     int
			Amount float64
		}
		if err := json.Unmarshal(m.Body, &order); err != nil {
			return err
		}
		for left := order.Amount; left > 0; left -= float64(most) {
			m.Send(fmt.Appendf(nil, `{"order":%d,"pay":%.2f}`, order.ID, min(left, float64(most))))
			payments.Add(1)
		}
		return nil
	})
}
