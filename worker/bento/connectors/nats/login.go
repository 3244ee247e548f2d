package nats

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

// specOf returns a component's own fields, and those of a login.
func specOf(summary string, own ...*service.ConfigField) *service.ConfigSpec {
	return service.NewConfigSpec().Summary(summary).Field(service.NewStringListField("urls")).Fields(own...).Fields(
		service.NewTLSToggledField("tls"),
		service.NewObjectField("auth",
			service.NewStringField("nkey_file").Optional(),
			service.NewStringField("user_credentials_file").Optional(),
			service.NewStringField("user_jwt").Optional().Secret(),
			service.NewStringField("user_nkey_seed").Optional().Secret(),
		).Advanced(),
	)
}

// A login says where the servers are, and how to get in.
type login struct {
	// urls may hold passwords and tokens. hosts are the same servers, fit for a log.
	urls, hosts []string
	// tls is nil unless the config enables it. A tls:// URL or the server may still ask for it.
	tls                            *tls.Config
	nkeyFile, credsFile, jwt, seed string
}

func loginOf(f *connector.Fields) login {
	l := login{
		nkeyFile:  f.Text("auth", "nkey_file"),
		credsFile: f.Text("auth", "user_credentials_file"),
		jwt:       f.Text("auth", "user_jwt"),
		seed:      f.Text("auth", "user_nkey_seed"),
	}
	config, enabled, tlsErr := f.FieldTLSToggled("tls")
	if enabled {
		l.tls = config
	}
	var urlsErr error
	l.urls, l.hosts, urlsErr = parseURLs(connector.Get(f, f.FieldStringList, "urls"))
	f.Err = errors.Join(f.Err, tlsErr, urlsErr, l.checkAuth())
	return l
}

// parseURLs splits items at commas. Its errors quote nothing, as any part of a faulty URL may be a password.
func parseURLs(items []string) (urls, hosts []string, err error) {
	for text := range strings.SplitSeq(strings.Join(items, ","), ",") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		whole := text
		if !strings.Contains(text, "://") {
			whole = "nats://" + text
		}
		parsed, err := url.Parse(whole)
		if err != nil || parsed.Hostname() == "" || strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
			return nil, nil, hint.Wrap(fmt.Errorf("URL %d of urls is malformed", len(urls)+1),
				"write nats://host:4222 or nats://user:password@host:4222, and percent-encode the password")
		}
		urls, hosts = append(urls, text), append(hosts, parsed.Host)
	}
	if urls == nil {
		return nil, nil, hint.New("urls is empty", "name a server, as in nats://host:4222")
	}
	return urls, hosts, nil
}

func (l login) checkAuth() error {
	switch {
	case (l.jwt == "") != (l.seed == ""):
		return hint.New("auth has only one of user_jwt and user_nkey_seed", "set both")
	case l.nkeyFile != "" && l.credsFile != "", l.jwt != "" && l.nkeyFile+l.credsFile != "":
		return hint.New("auth has more than one way to log in", "keep one of nkey_file, user_credentials_file and user_jwt")
	}
	return nil
}

// connect reads the key files anew, so that they may be replaced.
func (l login) connect(options ...nats.Option) (*nats.Conn, error) {
	if l.tls != nil {
		options = append(options, nats.Secure(l.tls))
	}
	switch {
	case l.nkeyFile != "":
		nkey, err := nats.NkeyOptionFromSeed(l.nkeyFile)
		if err != nil {
			return nil, err
		}
		options = append(options, nkey)
	case l.credsFile != "":
		options = append(options, nats.UserCredentials(l.credsFile))
	case l.jwt != "":
		options = append(options, nats.UserJWTAndSeed(l.jwt, l.seed))
	}
	return nats.Connect(strings.Join(l.urls, ","), options...)
}
