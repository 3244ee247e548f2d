package observe

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"
	"github.com/smira/go-statsd"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
)

// statsdClient sends each of the engine's measurements as it is made. A nil one sends nothing.
type statsdClient struct {
	// mu keeps sends from a client that has been closed, where they would panic.
	mu     sync.RWMutex
	client *statsd.Client
	// common is the tags of every series. It is nil where the format has no tags.
	common []string
}

func newStatsdClient(settings *analyse.StatsD, gear string, log zerolog.Logger) *statsdClient {
	c := new(statsdClient)
	options := []statsd.Option{statsd.FlushInterval(settings.FlushPeriod), statsd.Logger(statsdLog{log})}
	if style := map[string]*statsd.TagFormat{"datadog": statsd.TagFormatDatadog, "influxdb": statsd.TagFormatInfluxDB}[settings.TagFormat]; style != nil {
		options, c.common = append(options, statsd.TagStyle(style)), []string{"gear", gear}
		for _, key := range slices.Sorted(maps.Keys(settings.Tags)) {
			c.common = append(c.common, key, settings.Tags[key])
		}
	}
	c.client = statsd.NewClient(settings.Address, options...)
	return c
}

type statsdLog struct{ log zerolog.Logger }

func (l statsdLog) Printf(format string, args ...any) { l.log.Warn().Msgf(format, args...) }

func (c *statsdClient) close() {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		_ = c.client.Close() // It has no errors.
		c.client = nil
	}
}

type statsdSeries struct {
	*statsdClient
	name string
	tags []statsd.Tag
}

// statsdSyntax is what would end a name, a tag or a line.
var statsdSyntax = regexp.MustCompile(`[:|,=#@\s\pC]`)

func statsdWord(text string) string {
	const longest = 256
	return statsdSyntax.ReplaceAllString(strings.ToValidUTF8(text[:min(len(text), longest)], ""), "_")
}

func (c *statsdClient) series(name string, labels []string) *statsdSeries {
	if c == nil {
		return nil
	}
	s := &statsdSeries{statsdClient: c, name: statsdWord(name)}
	for pair := range slices.Chunk(slices.Concat(c.common, labels), 2) {
		if c.common != nil && pair[1] != "" {
			s.tags = append(s.tags, statsd.StringTag(statsdWord(pair[0]), statsdWord(pair[1])))
		}
	}
	return s
}

func (s *statsdSeries) send(kind proto.SampleType, value float64) {
	if s == nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.client == nil:
	case kind == proto.Counter:
		s.client.FIncr(s.name, value, s.tags...)
	case kind == proto.Gauge:
		s.client.FGauge(s.name, value, s.tags...)
	default:
		s.client.Timing(s.name, int64(value), s.tags...)
	}
}
