package source

import (
	"os"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/linked"
	"github.com/gearbox-project/gearbox/worker/bento/internal/paths"
	"github.com/gearbox-project/gearbox/worker/bento/internal/source/generate"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// resources are a config's input resources.
type resources struct {
	byLabel map[string]tree.Component
	// mentions counts the inputs that name each.
	mentions map[string]int
}

func resourcesOf(root *yaml.Node) resources {
	r := resources{byLabel: map[string]tree.Component{}, mentions: map[string]int{}}
	declared := tree.Find(root, "", "input_resources.*")
	for _, c := range declared {
		r.byLabel[tree.Text(c.Node, "label")] = c
	}
	for _, c := range tree.Flatten(append(tree.Find(root, "", "input"), declared...), tree.Inputs) {
		if c.Kind == "resource" {
			r.mentions[tree.Text(c.Fields)]++
		}
	}
	return r
}

// within returns c and every input that it reads, with each known resource in the place of its name.
func (r resources) within(c tree.Component) (found []tree.Component) {
	seen := map[string]bool{}
	for queue := []tree.Component{c}; len(queue) > 0; queue = queue[1:] {
		children, _ := queue[0].Children(tree.Inputs)
		queue, found = append(queue, children...), append(found, queue[0])
		label := tree.Text(queue[0].Fields)
		if resource, known := r.byLabel[label]; queue[0].Kind == "resource" && known && !seen[label] {
			queue, found, seen[label] = append(queue, resource), found[:len(found)-1], true
		}
	}
	return found
}

func isJoin(c tree.Component) bool {
	return c.Kind == "sequence" && !slices.Contains([]string{"", "none"}, tree.Text(c.Fields, "sharded_join", "type"))
}

func deletesFiles(c tree.Component) bool {
	return c.Kind == "file" && tree.Bool(c.Fields, "delete_on_finish")
}

// forgetful are the inputs to which an acknowledgement means nothing, or only what it means to the inputs inside them.
var forgetful = []string{
	"file", "generate", "http_client", "socket", "socket_server", "stdin", "subprocess", "websocket",
	"batched", "broker", "read_until", "sequence",
}

// acksOnSettle reports whether the engine's input at c may only be acknowledged with its messages' fate.
func (r resources) acksOnSettle(c tree.Component) bool {
	return slices.ContainsFunc(r.within(c), func(inner tree.Component) bool {
		traits := linked.Inputs[inner.Kind]
		forgets := slices.Contains(forgetful, inner.Kind) || (traits.AtMostOnce && !traits.Answers)
		// A join acknowledges its files at once, so their deletion is put off instead.
		return !forgets || (deletesFiles(inner) && !isJoin(c))
	})
}

// rereads reports whether the engine's input at c, when it starts over, only reads again what it has read, and at once.
// A message that is the same as before is then the same message, which a command's or a clock's is not.
func (r resources) rereads(c tree.Component) bool {
	return !r.acksOnSettle(c) && !slices.ContainsFunc(r.within(c), func(inner tree.Component) bool {
		switch inner.Kind {
		case "file":
			return readsStream(inner)
		case "generate":
			interval, err := generate.Interval(inner)
			return err != nil || interval > 0
		case "read_until":
			return tree.Bool(inner.Fields, "restart_input")
		}
		_, isWrapper := inner.Children(tree.Inputs)
		return !isWrapper
	})
}

func readsStream(c tree.Component) bool {
	return slices.ContainsFunc(tree.Items(c.Fields, "paths"), func(pattern *yaml.Node) bool {
		matches, _ := service.Globs(service.OSFS(), pattern.Value) // The input reports a bad pattern.
		return slices.ContainsFunc(matches, func(path string) bool {
			info, err := os.Stat(path)
			return paths.IsStdin(path) || (err == nil && !info.Mode().IsRegular() && !info.IsDir())
		})
	})
}

// mayRepeat reports whether the engine's input at c may give a new worker what it gave the last.
func (r resources) mayRepeat(c tree.Component) bool {
	if c.Kind == "generate" && tree.Int(c.Fields, "count") <= 0 {
		return false // It is a clock.
	}
	return slices.ContainsFunc(r.within(c), func(inner tree.Component) bool {
		_, isWrapper := inner.Children(tree.Inputs)
		return !isWrapper && !linked.Inputs[inner.Kind].AtMostOnce && !slices.Contains([]string{"http_server", "inproc", "socket_server", "stdin"}, inner.Kind)
	})
}

// joinsAndDeletes reports whether the engine's input at c has a join, and files that are to be deleted.
func (r resources) joinsAndDeletes(c tree.Component) bool {
	inner := r.within(c)
	return slices.ContainsFunc(inner, isJoin) && slices.ContainsFunc(inner, deletesFiles)
}
