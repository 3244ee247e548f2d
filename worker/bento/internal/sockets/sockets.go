// Package sockets has the inputs that read a socket, a pipe or an HTTP response, and so cannot ask for a message
// again. Unlike the engine's, they hand over all that has reached this host before they end.
package sockets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
)

// settings are what all inputs of one environment share.
type settings struct {
	stop       context.Context
	maxMessage int
	// turns has a place for each connection that holds much in memory during a drain.
	turns chan struct{}
}

// A kind is a type of input.
type kind struct {
	name  string
	spec  func() *service.ConfigSpec
	build builder
}

type builder func(*feed, *service.ParsedConfig) (service.BatchInput, error)

// opening builds an input that is just a feed.
func opening(newOpener func(*feed, *service.ParsedConfig) (opener, error)) builder {
	return func(f *feed, conf *service.ParsedConfig) (_ service.BatchInput, err error) {
		f.open, err = newOpener(f, conf)
		return f, err
	}
}

var kinds = []kind{
	{"socket_server", serverSpec, opening(newServer)},
	{"socket", clientSpec, opening(newClient)},
	{"websocket", websocketSpec, opening(newWebsocket)},
	{"subprocess", commandSpec, opening(newCommand)},
	{"http_client", httpSpec, newHTTPClient},
}

// Register puts our inputs in the place of the engine's. When stop ends, each takes in what
// it has been sent, hands that over, and ends. Closing one drops what it has not handed over.
// passOver is told of each record that is skipped, or that the stop cuts off.
func Register(env *service.Environment, stop context.Context, maxMessage int, passOver func(error)) (err error) { //nolint:revive // stop outlives the call, and does not bound it.
	shared := settings{stop: stop, maxMessage: maxMessage, turns: make(chan struct{}, largeIntakes)}
	for _, k := range kinds {
		err = errors.Join(err, env.RegisterBatchInput(k.name, k.spec(), func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
			f := newFeed(shared, resources)
			f.passOver = func(err error) {
				passOver(fmt.Errorf("%s input: %w", strings.TrimSpace(resources.Label()+" "+k.name), err))
			}
			return k.build(f, conf)
		}))
	}
	return err
}

// EndsByItself reports whether inputs of this type end once Register's stop has, and lose messages if they are closed sooner.
func EndsByItself(name string) bool {
	return slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name })
}

type drainedKey struct{}

// IsDrained reports whether one of these inputs handed msg over after the stop, and so may have more.
func IsDrained(msg *service.Message) bool { return msg.Context().Value(drainedKey{}) != nil }
