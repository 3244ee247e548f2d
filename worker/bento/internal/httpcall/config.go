// Package httpcall makes the requests of an http_client input. It stands for
// the engine's client, which takes a whole response into memory and has no hook to stop that.
package httpcall

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/gearbox-project/gearbox/worker/bento/internal/blobl"
)

// listsOfStrings is the lint of a map. The engine puts it to each of the map's values too.
const listsOfStrings = `root = if this.type() == "object" && this.values().any(list -> list.any(item -> item.type() != "string").catch(true)) {
  ["each value must be a list of strings"]
}`

// Fields are those that New reads.
func Fields() []*service.ConfigField {
	statuses := func(name string, usual ...any) *service.ConfigField {
		return service.NewIntListField(name).Default(append([]any{}, usual...))
	}
	return append(service.NewHTTPRequestAuthSignerFields(),
		service.NewInterpolatedStringField("url"),
		service.NewStringField("verb").Default(http.MethodGet),
		service.NewInterpolatedStringMapField("headers").Default(map[string]any{}),
		service.NewMetadataFilterField("metadata").Optional(),
		service.NewInterpolatedStringField("payload").Optional(),
		service.NewMetadataFilterField("extract_headers"),

		service.NewTLSToggledField("tls"),
		service.NewStringField("proxy_url").Optional(),
		service.NewBoolField("disable_http2").Default(false),
		service.NewBoolField("follow_redirects").Default(true),
		service.NewDurationField("timeout").Default("5s"),
		service.NewObjectField("oauth2",
			service.NewBoolField("enabled").Default(false),
			service.NewStringField("client_key").Default(""),
			service.NewStringField("client_secret").Default("").Secret(),
			service.NewURLField("token_url").Default(""),
			service.NewStringListField("scopes").Default([]any{}),
			service.NewAnyMapField("endpoint_params").Default(map[string]any{}).LintRule(listsOfStrings),
		).Optional(),

		service.NewStringField("rate_limit").Optional(),
		service.NewIntField("retries").Default(3),
		service.NewDurationField("retry_period").Default("1s"),
		service.NewDurationField("max_retry_backoff").Default("300s"),
		statuses("backoff_on", http.StatusTooManyRequests), statuses("drop_on"), statuses("successful_on"),
		service.NewStringEnumField("dump_request_log_level", "", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL").Default(""),
	)
}

// fields gathers what is wrong with a config while it is read.
type fields struct {
	*service.ParsedConfig
	err error
}

func read[T any](f *fields, get func(...string) (T, error), path ...string) T {
	value, err := get(path...)
	f.err = errors.Join(f.err, err)
	return value
}

func optional[T any](f *fields, get func(...string) (T, error), name string) (value T) {
	if f.Contains(name) {
		value = read(f, get, name)
	}
	return value
}

// New returns the client that conf describes, whose requests for tokens end with life. The timeout does not hold for one that streams.
func New(life context.Context, conf *service.ParsedConfig, resources *service.Resources, streams bool) (*Client, error) {
	f := &fields{ParsedConfig: conf}
	sign, signErr := conf.HTTPRequestAuthSignerFromParsed()
	c := &Client{
		resources: resources,
		template: template{
			verb: read(f, f.FieldString, "verb"), url: read(f, f.FieldInterpolatedString, "url"),
			headers: read(f, f.FieldInterpolatedStringMap, "headers"), metadata: read(f, f.FieldMetadataFilter, "metadata"),
			payload: optional(f, f.FieldInterpolatedString, "payload"),
			sign:    func(request *http.Request) error { return sign(resources.FS(), request) },
		},
		extracted: read(f, f.FieldMetadataFilter, "extract_headers"),
		follows:   read(f, f.FieldBool, "follow_redirects"),
		rateLimit: optional(f, f.FieldString, "rate_limit"),
		retries:   read(f, f.FieldInt, "retries"),
		pause:     pause{first: read(f, f.FieldDuration, "retry_period"), longest: read(f, f.FieldDuration, "max_retry_backoff")},
		backoffOn: read(f, f.FieldIntList, "backoff_on"), dropOn: read(f, f.FieldIntList, "drop_on"), successfulOn: read(f, f.FieldIntList, "successful_on"),
		trace:   logAt(resources.Logger(), read(f, f.FieldString, "dump_request_log_level")),
		latency: resources.Metrics().NewTimer("http_request_latency_ns"),
	}
	address := blobl.Interpolation(read(f, f.FieldString, "url"))
	c.template.pages = address.ReadsDocument() || address.ReadsBytes() || address.UsesMeta()
	c.transport = f.transport()
	plain := &http.Client{Transport: c.transport, Timeout: read(f, f.FieldDuration, "timeout")}
	if streams {
		plain.Timeout = 0
	}
	if !c.follows {
		plain.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	c.http = f.withTokens(life, plain)
	if c.rateLimit != "" && !resources.HasRateLimit(c.rateLimit) {
		return nil, fmt.Errorf("the rate limit named %q is not found", c.rateLimit)
	}
	return c, errors.Join(f.err, signErr)
}

func (f *fields) transport() *http.Transport {
	transport := new(http.Transport)
	if usual, ok := http.DefaultTransport.(*http.Transport); ok {
		transport = usual.Clone()
	}
	secure, enabled, err := f.FieldTLSToggled("tls")
	f.err = errors.Join(f.err, err)
	if enabled && secure != nil {
		transport.TLSClientConfig = secure
	}
	if address := optional(f, f.FieldString, "proxy_url"); address != "" {
		proxy, err := url.Parse(address)
		if err != nil {
			f.err = errors.Join(f.err, fmt.Errorf("proxy_url: %w", err))
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	if read(f, f.FieldBool, "disable_http2") {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(true)
		if offer := transport.TLSClientConfig; offer != nil { // A clone offers what its original does.
			offer.NextProtos = slices.DeleteFunc(slices.Clone(offer.NextProtos), func(name string) bool { return name == "h2" })
		}
	}
	return transport
}

// withTokens adds OAuth 2 to a client, if that is enabled. Tokens are fetched by the plain one.
func (f *fields) withTokens(life context.Context, plain *http.Client) *http.Client {
	const section = "oauth2"
	if !f.Contains(section) || !read(f, f.FieldBool, section, "enabled") {
		return plain
	}
	grant := clientcredentials.Config{
		ClientID: read(f, f.FieldString, section, "client_key"), ClientSecret: read(f, f.FieldString, section, "client_secret"),
		TokenURL: read(f, f.FieldString, section, "token_url"), Scopes: read(f, f.FieldStringList, section, "scopes"), EndpointParams: url.Values{},
	}
	for name, values := range read(f, f.FieldAnyMap, section, "endpoint_params") {
		grant.EndpointParams[name] = read(f, values.FieldStringList)
	}
	life = context.WithValue(life, oauth2.HTTPClient, plain)
	if grant.EndpointParams.Get("grant_type") != "refresh_token" {
		return grant.Client(life)
	}
	refresher := oauth2.Config{ClientID: grant.ClientID, ClientSecret: grant.ClientSecret, Scopes: grant.Scopes, Endpoint: oauth2.Endpoint{TokenURL: grant.TokenURL}}
	return refresher.Client(life, &oauth2.Token{RefreshToken: grant.EndpointParams.Get("refresh_token")})
}

func logAt(log *service.Logger, level string) func(string) {
	switch strings.ToUpper(strings.TrimSpace(level)) {
	case "TRACE":
		return log.Trace
	case "DEBUG":
		return log.Debug
	case "INFO":
		return log.Info
	case "WARN":
		return log.Warn
	case "ERROR", "FATAL":
		return log.Error
	}
	return func(string) {}
}
