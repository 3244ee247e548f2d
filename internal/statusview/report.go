package statusview

import (
	"encoding/json"

	"github.com/gearbox-project/gearbox/supervisor"
)

// Report is a status, with what only the supervisor's owner may see.
type Report struct {
	supervisor.Status
	// Refusal is set only where the status is of one gear, whose output has refused something. It may quote a payload.
	Refusal *supervisor.Refusal
}

// MarshalJSON puts the refusal among its gear's fields.
func (r Report) MarshalJSON() ([]byte, error) {
	type gear struct {
		supervisor.GearStatus
		Refusal *supervisor.Refusal `json:"last_refusal,omitempty"`
	}
	gears := make([]gear, len(r.Gears))
	for i, g := range r.Gears {
		gears[i] = gear{g, r.Refusal}
	}
	return json.Marshal(struct {
		supervisor.Status
		Gears []gear `json:"gears"`
	}{r.Status, gears})
}
