package bento

import (
	"maps"
	"regexp"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/proto"
	"github.com/gearbox-project/gearbox/worker/bento/internal/config"
)

// sight is what some mappings can see of a message, judged from their text.
// The shortcut does not prepare what they cannot. Any doubt counts as seeing.
type sight struct {
	bytes, document, meta bool
	// Without these, a field or a key is seen only if its name is among the words.
	wholeDocument, wholeMeta bool
	words                    map[string]bool
}

var (
	word           = regexp.MustCompile(`\w+`)
	mentionsBytes  = regexp.MustCompile(`\bcontent\s*\(`)
	mentionsMeta   = regexp.MustCompile(`@|(?:^|[^.\w])(?:meta|metadata|root_meta)\b`)
	mentionsRoot   = regexp.MustCompile(`(?:^|[^.\w])(?:this|root)\b|\bjson\s*\(`)
	mentionsSource = regexp.MustCompile(`\b(?:this|json)\b`)

	// These are the uses that stay within a field or a key that they name.
	namedMeta  = regexp.MustCompile(`@\w+|\b(?:meta|metadata|root_meta)\(""\)|\bmeta[ \t]+(?:\w+|"")[ \t]*=`)
	namedField = regexp.MustCompile(`(?m)^[ \t]*root[ \t]*=[ \t]*this(?:\.without\([", ]*\))?[ \t]*(?:"")?$|` +
		`^[ \t]*root[ \t]*=[ \t]|\b(?:this|root)\.\w+\b(?:[^(\w]|$)`)
	// disguise is what can name a key without spelling it, or name all of them.
	disguise = regexp.MustCompile(`\\[uUx0-7]|~|\(\s*""+\s*\)|flux_|trace_id|gearbox_`)
)

func sightOf(mappings []mapping) sight {
	s := sight{words: map[string]bool{}}
	for _, m := range mappings {
		code, disguised := config.Code(m.text), disguise.MatchString(m.text)
		s.bytes = s.bytes || mentionsBytes.MatchString(code)
		s.document = s.document || m.mutates || mentionsSource.MatchString(code)
		s.meta = s.meta || mentionsMeta.MatchString(code)
		s.wholeDocument = s.wholeDocument || disguised || mentionsRoot.MatchString(withoutAll(namedField, code))
		s.wholeMeta = s.wholeMeta || disguised || mentionsMeta.MatchString(withoutAll(namedMeta, code))
		for _, w := range word.FindAllString(m.text, -1) {
			s.words[w] = true
		}
	}
	return s
}

func withoutAll(pattern *regexp.Regexp, code string) string {
	return pattern.ReplaceAllString(code, " ")
}

// names reports whether the mappings might name a field or a key.
func (s *sight) names(key string) bool {
	return s.words[key] || key == "" || strings.ContainsFunc(key, func(r rune) bool {
		return r != '_' && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

func (s *sight) seesField(key string) bool { return s.wholeDocument || s.names(key) }

// showMeta gives msg as much of a delivery's metadata as the mappings can see.
func (s *sight) showMeta(msg *service.Message, item *proto.Item) (who identity) {
	if s.wholeMeta {
		who = identityOf(&item.Message)
		setMeta(msg, item, who)
		return who
	}
	for key, value := range item.Meta {
		if s.names(key) {
			copyEntry(msg, key, value, isOwn(item))
		}
	}
	return who
}

// metaAfter returns the metadata of the mappings' output, or nil if it is the delivery's own.
func (s *sight) metaAfter(msg *service.Message, item *proto.Item, who identity) (meta map[string]string) {
	if s.wholeMeta {
		if meta = metaOf(msg, who, item.Meta); proto.SameMeta(meta, item.Meta) {
			return nil
		}
		return meta
	}
	changed := func() map[string]string {
		if meta == nil {
			meta = make(map[string]string, len(item.Meta)+1)
			maps.Copy(meta, item.Meta)
		}
		return meta
	}
	for key := range item.Meta {
		if _, kept := msg.MetaGetMut(key); !kept && s.names(key) {
			delete(changed(), key)
		}
	}
	_ = msg.MetaWalk(func(key, value string) error {
		if before, had := item.Meta[key]; !had || before != value {
			changed()[key] = value
		}
		return nil
	})
	return meta
}
