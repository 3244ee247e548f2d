package telemetry

import (
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/gearbox-project/gearbox/proto"
)

// The limits on one of a worker's samples.
const (
	maxName       = 200
	maxLabels     = 16
	maxLabelValue = 256
)

// plain returns text with an underscore for all but ASCII letters, digits and
// the extra characters, and with a letter first.
func plain(text, extra string) string {
	text = strings.Map(func(r rune) rune {
		if isLetter(r) || ('0' <= r && r <= '9') || strings.ContainsRune(extra, r) {
			return r
		}
		return '_'
	}, text)
	if text == "" || !isLetter(rune(text[0])) {
		return "x" + text
	}
	return text
}

func isLetter(r rune) bool { return ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z') }

// workersName keeps a worker's metric apart from the supervisor's, and from those that Prometheus adds.
func workersName(name string) string {
	name = plain(name, ".")
	words := plain(name, "") + "_"
	for _, reserved := range []string{"flux_gear_", "gearbox_", "target_info_", "scrape_"} {
		if strings.HasPrefix(words, reserved) || name == "up" {
			return "worker." + name
		}
	}
	return name
}

func workersLabels(gear string, labels map[proto.Text]proto.Text) attribute.Set {
	pairs := []attribute.KeyValue{GearKey.String(gear)}
	// In order, so that of two keys that come to the same it is always the same that stands.
	for _, given := range slices.Sorted(maps.Keys(labels)) {
		key, value := plain(string(given[:min(len(given), maxName)]), ""), string(labels[given])
		if key == string(GearKey) || key == "le" || key == "quantile" {
			key = "exported_" + key
		}
		// To Prometheus an empty label is no label.
		if value = strings.ToValidUTF8(value[:min(len(value), maxLabelValue)], ""); value != "" {
			pairs = append(pairs, attribute.String(key, strings.Clone(value)))
		}
	}
	return attribute.NewSet(pairs...)
}

// timerUnit is the unit that a timer's name promises, or seconds.
func timerUnit(name string) string {
	for unit := range perSecond {
		if strings.HasSuffix(name, "_"+unit) {
			return unit
		}
	}
	return "s"
}

// prometheusName follows Prometheus's conventions. Its endings also keep the types apart.
func (s Series) prometheusName() string {
	name := plain(s.Name, "")
	switch {
	case s.Type == proto.Counter && s.Unit == "s":
		return name + "_seconds_total"
	case s.Type == proto.Counter:
		return strings.TrimSuffix(name, "_total") + "_total"
	case s.Type == proto.Timer || s.Unit == "s":
		return strings.TrimSuffix(strings.TrimSuffix(name, "_"+s.Unit), "_seconds") + "_seconds"
	case s.Unit == "By":
		return name + "_bytes"
	}
	if slices.ContainsFunc([]string{"_total", "_count", "_sum", "_bucket"}, func(ending string) bool { return strings.HasSuffix(name, ending) }) {
		return name + "_value"
	}
	return name
}
