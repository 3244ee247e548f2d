package rewrite

import (
	"regexp"
	"strconv"

	"github.com/gearbox-project/gearbox/worker/bento/internal/analyse"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

// ServerPrefix returns what is put before the paths of the index-th of a plan's servers
// when they are registered, to tell them from those of other servers.
func ServerPrefix(index int) string { return "/gearbox-server-" + strconv.Itoa(index) + "-" }

var serverPrefix = regexp.MustCompile(`^/gearbox-server-\d+-`)

// SplitServerPath splits a registered path into its ServerPrefix, if it has one, and the rest.
func SplitServerPath(registered string) (prefix, path string) {
	prefix = serverPrefix.FindString(registered)
	return prefix, registered[len(prefix):]
}

func (cfg *Config) takeOverServers(index int) {
	for _, input := range cfg.All.Inputs {
		if input.Kind != "http_server" || tree.Text(input.Fields, "address") == "" || cfg.InDynamic(input) {
			continue
		}
		for key, fallback := range map[string]string{"path": "/post", "ws_path": "/post/ws"} {
			if path := analyse.PathField(input.Fields, key, fallback); path != "" {
				tree.Set(input.EditFields(), key, tree.Scalar(ServerPrefix(index)+path))
			}
		}
		for _, key := range []string{"address", "cert_file", "key_file", "cors"} {
			tree.Remove(input.Fields, key)
		}
		index++
	}
}
