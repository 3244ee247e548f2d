package servers

import (
	"context"
	"os/exec"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// RedisProgram is what StartRedis needs on $PATH.
const RedisProgram = "redis-server"

// RedisOptions say how a server is set up. The zero value stores nothing on disk, and has no password.
type RedisOptions struct {
	// Persists makes it log each write before it answers, so that a kill loses none.
	Persists bool
	Password string
	// Flags are added to its command line.
	Flags []string
}

// Redis is a server, and a client of it that outlasts its restarts.
type Redis struct {
	*Process
	Client *redis.Client
	// URL has the password in it.
	URL string
}

// StartRedis returns a server that answers. The caller has to Close it.
func StartRedis(options RedisOptions) (*Redis, error) {
	process, err := New()
	if err != nil {
		return nil, err
	}
	logging.Disable() // It tells of each dial that fails.
	r := &Redis{Process: process, URL: "redis://" + process.Address}
	r.Client = redis.NewClient(&redis.Options{Addr: r.Address, Password: options.Password, MaxRetries: -1, DialerRetries: 1, PoolSize: 1000})
	flags := []string{"--bind", "127.0.0.1", "--port", r.Port(), "--dir", r.Dir, "--save", ""}
	if options.Persists { // The system's cache outlives the process, so it need not wait for the disk.
		flags = append(flags, "--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0")
	}
	if options.Password != "" {
		flags, r.URL = append(flags, "--requirepass", options.Password), "redis://:"+options.Password+"@"+r.Address
	}
	r.Command = func() *exec.Cmd { return exec.Command(RedisProgram, append(flags, options.Flags...)...) }
	r.Ready = func() error { return r.Client.DBSize(context.Background()).Err() }
	if err := r.Start(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close kills the server and removes its data.
func (r *Redis) Close() {
	_ = r.Client.Close() // It fails only the second time.
	r.Process.Close()
}

// Fill adds an entry for each of bodies to a stream, in the field "body".
func (r *Redis) Fill(stream string, bodies [][]byte) error {
	ctx, pipe := context.Background(), r.Client.Pipeline()
	for i, body := range bodies {
		pipe.Do(ctx, "xadd", stream, "*", "body", body)
		if pipe.Len() == 1000 || i == len(bodies)-1 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// Bodies returns the field "body" of each entry of a stream.
func (r *Redis) Bodies(stream string) (bodies []string, err error) {
	for start := "-"; ; {
		entries, err := r.Client.XRangeN(context.Background(), stream, start, "+", 10_000).Result()
		if len(entries) == 0 {
			return bodies, err
		}
		for _, entry := range entries {
			body, _ := entry.Values["body"].(string)
			bodies = append(bodies, body)
		}
		start = "(" + entries[len(entries)-1].ID
	}
}
