package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/supervisor"
)

// completeWith offers, for a command's one argument, what words says of each gear of the running supervisor.
func completeWith(words func(supervisor.GearStatus) []cobra.Completion) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
		stateDir, _ := cmd.Flags().GetString("state")
		client, err := connect(stateDir)
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 10*time.Second)
		defer cancel()
		status, _ := client.Status(ctx) // With no answer there is nothing to offer.
		for _, g := range status.Gears {
			for _, word := range words(g) {
				if strings.HasPrefix(word, typed) {
					offers = append(offers, word)
				}
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

var completeGears = completeWith(func(g supervisor.GearStatus) []cobra.Completion {
	return []cobra.Completion{cobra.CompletionWithDesc(g.Name, string(g.State))}
})

var completePorts = completeWith(func(g supervisor.GearStatus) (ports []cobra.Completion) {
	for _, port := range g.Ports {
		ports = append(ports, g.Name+"."+port)
	}
	return ports
})

func completeScenarios(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return []cobra.Completion{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt
}
