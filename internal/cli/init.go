package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/internal/skeleton"
)

func initCommand() *cobra.Command {
	var language string
	cmd := &cobra.Command{
		Use:     "init [DIR]",
		Short:   "Write a small scenario that works, with or without a worker of your own",
		Example: "  gearbox init\n  gearbox init --worker python scorer",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			s, err := skeleton.New(language)
			if err != nil {
				return usageError{err}
			}
			return writeSkeleton(s, cmp.Or(strings.Join(args, ""), "."))
		},
	}
	cmd.Flags().StringVar(&language, "worker", "", "make the middle gear a worker in `LANGUAGE`: go or python")
	return cmd
}

func writeSkeleton(s skeleton.Skeleton, dir string) error {
	names := slices.Sorted(maps.Keys(s.Files))
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return hint.Wrap(fmt.Errorf("%s exists already, so nothing was written", filepath.Join(dir, name)), "name a new folder, as in gearbox init demo")
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(s.Files[name]), 0o666); err != nil {
			return err
		}
	}
	steps := slices.Concat(s.SetUp, []string{"gearbox run scenario.yaml"})
	if dir != "." {
		steps = slices.Insert(steps, 0, "cd "+printable.Line(shellWord(dir)))
	}
	_, err := fmt.Printf("wrote %s. To run it:\n  %s\n", strings.Join(names, ", "), strings.Join(steps, "\n  "))
	return err
}
