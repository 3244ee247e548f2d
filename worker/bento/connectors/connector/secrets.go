package connector

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// secrets are the passwords in one component's config, the longest first.
type secrets []string

// secretFields are the names of fields that hold nothing else.
var secretFields = []string{"password", "secret", "token", "access_token", "nkey", "user_jwt", "user_nkey_seed"}

// embedded finds those within an address or a data source name: user:PASSWORD@host, TOKEN@host and password=PASSWORD.
var embedded = sync.OnceValue(func() []*regexp.Regexp {
	return []*regexp.Regexp{
		regexp.MustCompile(`://[^:/@]*:(.+)@`), regexp.MustCompile(`://[^:/@]*:([^@]+)@`), regexp.MustCompile(`nats://([^:/@]+)@`),
		regexp.MustCompile(`^[^:/@]*:([^/].*)@`), regexp.MustCompile(`(?i)password\s*=\s*(?:'((?:\\.|[^'])+)'|([^\s&]+))`),
	}
})

func secretsIn(conf *service.ParsedConfig) (found secrets) {
	fields, _ := conf.FieldAny() // It has no errors at the root.
	found.gather("", fields)
	slices.SortFunc(found, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(found)
}

func (s *secrets) gather(name string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, inner := range v {
			s.gather(key, inner)
		}
	case []any:
		for _, inner := range v {
			s.gather(name, inner)
		}
	case string:
		if slices.Contains(secretFields, name) {
			s.add(v)
		} else if slices.Contains([]string{"url", "urls", "dsn", "addresses", "seed_brokers", "endpoint"}, name) {
			s.addEmbedded(v)
		}
	}
}

func (s *secrets) addEmbedded(address string) {
	for _, pattern := range embedded() {
		for _, match := range pattern.FindAllStringSubmatch(address, -1) {
			for _, secret := range match[1:] {
				plain, _ := url.PathUnescape(secret) // Then it has no other spelling.
				s.add(secret, plain)
				// A parser that is misled by one of these quotes what it took for a host or a port.
				if cut := strings.IndexAny(secret, "/?#"); cut > 0 {
					s.add(secret[:cut])
				}
			}
		}
	}
}

func (s *secrets) add(all ...string) {
	for _, secret := range all {
		if secret != "" {
			*s = append(*s, secret)
		}
	}
}

// hiddenError keeps the marks of an error whose text has been changed.
type hiddenError struct {
	text string
	err  error
}

func (e hiddenError) Error() string { return e.text }
func (e hiddenError) Unwrap() error { return e.err }

func (s secrets) hide(err error) error {
	if err == nil || s == nil {
		return err
	}
	text := err.Error()
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, "***")
	}
	if text == err.Error() {
		return err
	}
	return hiddenError{text: text, err: err}
}
