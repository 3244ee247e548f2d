package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/worker/bento/connectors/connector"
)

const (
	// answerTime is how long a server may be silent before it is taken to be away, unless the URL gives another.
	answerTime = 5 * time.Second
	// longestBlock bounds a command that waits for messages, so that a server that has hung is noticed.
	longestBlock = time.Second
	// pace is how soon a gear has to come back for more, if it is to get more. Redis takes only a count, and no size.
	pace = 20 * time.Millisecond
	// roundBytes is about how much one round trip carries, and roundCommands how many commands at most.
	roundBytes, roundCommands = 1 << 20, 1024
)

// A client sends each command once. Whoever sends one again does so knowingly.
type client struct {
	host    *connector.Host
	options *goredis.UniversalOptions
	// library is made at its first use, since a check must not connect.
	library func() goredis.UniversalClient
}

func newClient(f *connector.Fields, host *connector.Host) *client {
	options, err := optionsOf(f.Text("url"))
	if err != nil {
		f.Fail(err)
		return &client{host: host, options: new(goredis.UniversalOptions)}
	}
	secure, isSecure, err := f.FieldTLSToggled("tls")
	f.Fail(err)
	if isSecure {
		options.TLSConfig = secure
	}
	switch f.Text("kind") {
	case "cluster":
		options.IsClusterMode = true
	case "failover":
		options.MasterName = f.Text("master")
		if options.MasterName == "" {
			f.Fail(hint.New("kind failover needs a master", "set master to the name by which the sentinels know the server"))
		}
	default:
		options.Addrs = options.Addrs[:1]
	}
	return &client{host: host, options: options, library: sync.OnceValue(func() goredis.UniversalClient { return goredis.NewUniversalClient(options) })}
}

// optionsOf takes the address of each URL, and all else from the last.
func optionsOf(urls string) (*goredis.UniversalOptions, error) {
	var addresses []string
	var last *goredis.Options
	for url := range strings.SplitSeq(urls, ",") {
		url = strings.TrimSpace(url)
		if rest, ok := strings.CutPrefix(url, "tcp://"); ok {
			url = "redis://" + rest
		}
		var err error
		last, err = goredis.ParseURL(url)
		if err != nil { // It may quote a part of the password.
			return nil, hint.New("url is not that of a Redis server",
				"write redis://user:password@host:port/database, with any of , / ? # % in the password percent-encoded")
		}
		addresses = append(addresses, last.Addr)
	}
	if last.TLSConfig != nil {
		last.TLSConfig.ServerName = "" // Each node has its own.
	}
	timeout := func(given time.Duration) time.Duration { return cmp.Or(max(given, 0), answerTime) }
	return &goredis.UniversalOptions{
		Addrs: addresses, Username: last.Username, Password: last.Password, DB: last.DB, TLSConfig: last.TLSConfig,
		ClientName: last.ClientName, Protocol: last.Protocol, PoolSize: last.PoolSize,
		DialTimeout: timeout(last.DialTimeout), ReadTimeout: timeout(last.ReadTimeout), WriteTimeout: timeout(last.WriteTimeout),
		MaxRetries: -1, DialerRetries: 1, PipelinePoolSize: -1, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}, nil
}

// once keeps a cluster's client, which heeds no MaxRetries, from repeating a command. It still follows a redirect.
type once struct{ goredis.Cmder }

func (once) NoRetry() bool { return true }

// send pipelines commands, each of which then has its reply or its error. It returns the first error.
func (c *client) send(ctx context.Context, commands ...goredis.Cmder) error {
	pipe := c.library().Pipeline()
	for _, command := range commands {
		_ = pipe.Process(ctx, once{command}) // It only queues.
	}
	_, err := pipe.Exec(ctx)
	return err
}

// await sends a command that blocks. If ctx ends first it is left to run out, and its reply must not be looked at.
func (c *client) await(ctx context.Context, command goredis.Cmder) error {
	done := make(chan error, 1)
	go func() { done <- c.send(ctx, command) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// blockTime is how long a command is to wait for messages, given the field timeout.
func (c *client) blockTime(f *connector.Fields) time.Duration {
	longest := min(longestBlock, c.options.ReadTimeout/2)
	return max(min(cmp.Or(f.Duration("timeout"), longest), longest), 10*time.Millisecond)
}

// run sends commands in order, and returns an error for each, marked if it is an outage. It starts no round trip after an outage.
func (c *client) run(ctx context.Context, commands []goredis.Cmder) []error {
	errs := make([]error, 0, len(commands))
	for len(commands) > 0 {
		count := roundOf(commands)
		got := c.round(ctx, commands[:count])
		errs, commands = append(errs, got...), commands[count:]
		if first := slices.IndexFunc(got, connector.IsOutage); first >= 0 {
			return append(errs, connector.Each(len(commands), got[first])...)
		}
	}
	return errs
}

// roundOf says how many of commands go in the next round trip.
func roundOf(commands []goredis.Cmder) (count int) {
	for size := 0; count < min(len(commands), roundCommands) && size < roundBytes; count++ {
		for _, argument := range commands[count].Args() {
			switch text := argument.(type) {
			case string:
				size += len(text)
			case []byte:
				size += len(text)
			}
		}
	}
	return count
}

func (c *client) round(ctx context.Context, commands []goredis.Cmder) []error {
	errs := make([]error, len(commands))
	if c.send(ctx, commands...) == nil {
		return errs
	}
	// A handshake that is refused, as for a database that does not exist, has the same code as a bad command.
	isShutOut := !slices.ContainsFunc(commands, func(command goredis.Cmder) bool { return codeOf(command.Err()) != "ERR" }) && c.Ping(ctx) != nil
	unanswered := 0
	for i, command := range commands {
		if plain, ok := command.(*goredis.Cmd); ok && plain.Val() != nil {
			continue // When a connection breaks, the library fails those that it has had answered too.
		}
		errs[i] = command.Err()
		if isShutOut || isOutage(errs[i]) {
			errs[i] = connector.Outage(errs[i])
		}
		if mayHaveRun(errs[i]) {
			unanswered++
		}
	}
	if unanswered > 0 && ctx.Err() == nil {
		c.host.Warn(fmt.Sprintf("the server left %d commands unanswered, so sending them again may run them twice", unanswered))
	}
	return errs
}

// Ping reports whether the server takes commands. It does if it tells a user who has logged in not to ping.
func (c *client) Ping(ctx context.Context) error {
	if err := c.send(ctx, goredis.NewCmd(ctx, "ping")); codeOf(err) != "NOPERM" {
		return connector.Outage(err)
	}
	return nil
}

// Close also ends the commands that are under way.
func (c *client) Close(context.Context) error {
	if err := c.library().Close(); !errors.Is(err, goredis.ErrClosed) {
		return err
	}
	return nil
}
