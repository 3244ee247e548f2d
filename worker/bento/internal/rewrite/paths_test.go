package rewrite

import "testing"

func TestUserPath(t *testing.T) {
	for path, want := range map[string]string{
		"root.input.gearbox_host.pipeline.processors.1":                             "pipeline.processors.1",
		"input.gearbox_host.input.broker.inputs.2":                                  "input.broker.inputs.2",
		"input.gearbox_host.output.processors.0.gearbox_across.processors.0":        "output.processors.0",
		"root.processor_resources.try.1.gearbox_across.processors.0.branch.request": "processor_resources.try.1.branch.request",
	} {
		if got := UserPath(path); got != want {
			t.Errorf("%s gave %s, want %s", path, got, want)
		}
	}
}
