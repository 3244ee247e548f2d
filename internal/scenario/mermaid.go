package scenario

import (
	"fmt"
	"strings"
)

// Mermaid draws the scenario as a flowchart, with a box for each rack that gears are
// deployed to. A guaranteed wire is thick, and one from an error port is dotted.
func (s *Scenario) Mermaid() string {
	var chart strings.Builder
	chart.WriteString("flowchart LR\n")
	// Names need no escaping in a label, but one such as "end" or "a--b" would not do as an id.
	ids, nodes := map[string]string{}, map[string][]string{}
	var places []string
	for i, g := range s.Gears {
		kind := string(g.Type)
		if g.Supervise.Replicas > 1 {
			kind += fmt.Sprint(" x", g.Supervise.Replicas)
		}
		if ids[g.Name] = fmt.Sprint("g", i); nodes[g.Deploy] == nil {
			places = append(places, g.Deploy)
		}
		nodes[g.Deploy] = append(nodes[g.Deploy], fmt.Sprintf(`%s["%s<br>%s"]`, ids[g.Name], g.Name, kind))
	}
	for i, place := range places {
		if place == "" {
			fmt.Fprintf(&chart, "  %s\n", strings.Join(nodes[place], "\n  "))
		} else {
			fmt.Fprintf(&chart, "  subgraph r%d[\"%s\"]\n    %s\n  end\n", i, place, strings.Join(nodes[place], "\n    "))
		}
	}
	for _, w := range s.Wires {
		arrow, label := "-->", ""
		if w.From.Port != PortOut || w.To.Port != PortIn {
			label = w.From.Port + " to " + w.To.Port
		}
		if w.Lane == Guaranteed {
			arrow, label = "==>", strings.TrimPrefix(label+", guaranteed", ", ")
		} else if w.From.Port == PortError {
			arrow = "-.->"
		}
		if label != "" {
			arrow += `|"` + label + `"|`
		}
		fmt.Fprintf(&chart, "  %s %s %s\n", ids[w.From.Gear], arrow, ids[w.To.Gear])
	}
	return chart.String()
}
