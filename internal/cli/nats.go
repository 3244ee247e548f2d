package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gearbox-project/gearbox/internal/bus"
	"github.com/gearbox-project/gearbox/internal/control"
	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/supervisor"
)

func addNATSFlags(flags *pflag.FlagSet, server *supervisor.NATS, usage string) {
	flags.StringVar(&server.URL, "nats", "", usage)
	flags.StringVar(&server.CAFile, "nats-ca", "", "a `FILE` with the certificate authority to trust")
	flags.StringVar(&server.CertFile, "nats-cert", "", "a `FILE` with the client certificate")
	flags.StringVar(&server.KeyFile, "nats-key", "", "a `FILE` with that certificate's key")
	flags.StringVar(&server.CredsFile, "nats-creds", "", "a NATS credentials `FILE`")
	flags.StringVar(&server.InboxPrefix, "nats-inbox-prefix", "", "the `PREFIX` of reply subjects (default _INBOX)")
}

func addRackFlag(flags *pflag.FlagSet, rack *string) {
	flags.StringVar(rack, "rack", "", "take only the gears that are deployed to the rack of this `NAME` (default: all gears)")
}

func addKeyFlag(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "state-key-file", "", "a `FILE` with the key that encrypts stored messages")
}

// readSecret returns a file's text as it was meant, whatever its editor put around it. No path gives "".
func readSecret(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	secret := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	if err == nil && secret == "" {
		err = hint.Wrap(fmt.Errorf("%s is empty", path), "fill it, as with head -c 32 /dev/urandom | base64")
	}
	return secret, err
}

// statusOverNATS gathers the status of every supervisor on a server into one.
func statusOverNATS(ctx context.Context, server supervisor.NATS) (all supervisor.Status, err error) {
	answers, err := bus.AskStatus(ctx, server)
	if err == nil && len(answers) == 0 {
		err = fmt.Errorf("%w on that NATS server", control.ErrNotRunning)
	}
	for _, answer := range answers {
		var one supervisor.Status
		if err := json.Unmarshal(answer, &one); err != nil {
			return all, fmt.Errorf("a supervisor's answer is not a status: %w", err)
		}
		all.Scenario, all.UptimeSeconds = one.Scenario, max(all.UptimeSeconds, one.UptimeSeconds)
		all.Gears = append(all.Gears, one.Gears...)
		for _, wire := range one.Wires {
			// Supervisors of one rack share its wires.
			if !slices.ContainsFunc(all.Wires, func(w supervisor.WireStatus) bool {
				return w.Subject == wire.Subject && w.To == wire.To && w.Rack == wire.Rack
			}) {
				all.Wires = append(all.Wires, wire)
			}
		}
	}
	slices.SortStableFunc(all.Gears, func(a, b supervisor.GearStatus) int { return strings.Compare(a.Rack, b.Rack) })
	slices.SortStableFunc(all.Wires, func(a, b supervisor.WireStatus) int { return strings.Compare(a.Subject, b.Subject) })
	return all, err
}
