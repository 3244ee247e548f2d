package statusview

import (
	"fmt"
	"math"
	"strings"

	"github.com/gearbox-project/gearbox/supervisor"
)

// scaled writes n in at most four characters, with one of units for each factor of base.
func scaled(n, base float64, units string) string {
	unit := ""
	for ; n >= 999.5 && units != ""; n /= base {
		unit, units = units[:1], units[1:]
	}
	if n < 9.95 && unit != "" {
		return fmt.Sprintf("%.1f%s", n, unit)
	}
	return fmt.Sprintf("%.0f%s", n, unit)
}

func count[N int | uint64](n N) string {
	if n < 10_000 {
		return fmt.Sprint(n)
	}
	return scaled(float64(n), 1000, "kMGTPE")
}

func size(bytes int64) string { return scaled(float64(bytes), 1024, "KMGTPE") }

func rate(perSecond float64) string {
	switch {
	case perSecond > 0 && perSecond < 0.095:
		return fmt.Sprintf("%.2f", perSecond)
	case perSecond > 0 && perSecond < 9.95:
		return fmt.Sprintf("%.1f", perSecond)
	}
	return count(uint64(math.Round(perSecond)))
}

// span writes a length of time in its one most telling unit.
func span(seconds float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch whole := int64(seconds); {
	case whole < 1:
		return "<1s"
	case whole < 100:
		return fmt.Sprint(whole, "s")
	case whole < 100*minute:
		return fmt.Sprint(whole/minute, "m")
	case whole < 2*day:
		return fmt.Sprint(whole/hour, "h")
	default:
		return fmt.Sprint(whole/day, "d")
	}
}

func oldest(g supervisor.GearStatus) string {
	if g.InFlight == 0 {
		return "-"
	}
	return span(g.OldestSeconds)
}

func cpu(g supervisor.GearStatus) string { return fmt.Sprintf("%.0f%%", g.CPUPercent) }

func join(pids []int, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(pids), "[]"), " ", separator)
}
