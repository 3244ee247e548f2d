package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gearbox-project/gearbox/internal/deadletter"
	"github.com/gearbox-project/gearbox/internal/printable"
	"github.com/gearbox-project/gearbox/proto"
)

// This file prints dead letters.

// whereOf says where a letter failed. Unlike its reason, that quotes no payload.
func whereOf(l *deadletter.Letter) string { return cmp.Or(l.At, l.Exit, "port "+l.Port) }

func newTable() (table *tabwriter.Writer, flush func() error) {
	out := bufio.NewWriter(os.Stdout)
	table = tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	return table, func() error { return errors.Join(table.Flush(), out.Flush()) }
}

func (f *dlqFlags) list(ctx context.Context, store letterStore) error {
	if f.summary {
		return f.summarise(ctx, store)
	} else if f.asJSON {
		return f.listJSON(ctx, store)
	}
	table, flush := newTable()
	fmt.Fprintln(table, "ID\tTIME\tGEAR\tKIND\tWHERE")
	err := listBriefly(ctx, store, f.filter, func(l deadletter.Letter) error {
		if l.Queued {
			l.Kind += " (queued)"
		}
		_, err := fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", l.ID, l.Time.Local().Format(time.DateTime), l.Gear, l.Kind, printable.Line(whereOf(&l)))
		return err
	})
	if err != nil {
		return err
	}
	return flush()
}

// listJSON prints an array as it goes, so that it never holds more than one payload.
func (f *dlqFlags) listJSON(ctx context.Context, store letterStore) error {
	out := bufio.NewWriter(os.Stdout)
	separator := "[\n"
	err := store.List(ctx, f.filter, true, func(l deadletter.Letter) error {
		text, err := json.Marshal(l)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", separator, text)
		}
		separator = ",\n"
		return err
	})
	if err != nil {
		return err
	}
	if separator == "[\n" {
		fmt.Fprintln(out, "[]")
	} else {
		fmt.Fprintln(out, "\n]")
	}
	return out.Flush()
}

type letterGroup struct {
	Gear   string    `json:"gear"`
	Kind   string    `json:"kind"`
	Where  string    `json:"where"`
	Count  int       `json:"count"`
	Newest time.Time `json:"newest"`
}

func (f *dlqFlags) summarise(ctx context.Context, store letterStore) error {
	groups, places := []letterGroup{}, map[letterGroup]int{}
	err := listBriefly(ctx, store, f.filter, func(l deadletter.Letter) error {
		key := letterGroup{Gear: l.Gear, Kind: l.Kind, Where: whereOf(&l)}
		i, known := places[key]
		if !known {
			i, places[key], groups = len(groups), len(groups), append(groups, key)
		}
		groups[i].Count, groups[i].Newest = groups[i].Count+1, l.Time
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(groups, func(a, b letterGroup) int { return b.Count - a.Count })
	if f.asJSON {
		return json.NewEncoder(os.Stdout).Encode(groups)
	}
	table, flush := newTable()
	fmt.Fprintln(table, "LETTERS\tGEAR\tKIND\tWHERE\tNEWEST")
	for _, g := range groups {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", g.Count, g.Gear, g.Kind, printable.Line(g.Where), g.Newest.Local().Format(time.DateTime))
	}
	return flush()
}

func (f *dlqFlags) show(ctx context.Context, store letterStore) error {
	if f.asJSON {
		return f.listJSON(ctx, store)
	}
	out := bufio.NewWriter(os.Stdout)
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(out, "%-9s %s\n", name, strings.ReplaceAll(printable.Text(value), "\n", "\n          "))
		}
	}
	separator := ""
	return store.List(ctx, f.filter, true, func(l deadletter.Letter) error {
		fmt.Fprint(out, separator)
		separator = "\n"
		var meta []string
		for _, key := range slices.Sorted(maps.Keys(l.Meta)) {
			meta = append(meta, printable.Line(key+": "+l.Meta[key]))
		}
		field("id", l.ID)
		field("time", l.Time.Local().Format(time.DateTime))
		field("gear", l.Gear+", port "+l.Port)
		field("kind", l.Kind)
		field("at", l.At)
		field("reason", l.Reason)
		field("failures", fmt.Sprint(l.Failures))
		field("exit", l.Exit)
		field("stderr", strings.Join(l.Stderr, "\n"))
		field("flux_id", proto.UUID(l.FluxID).String())
		field("metadata", strings.Join(meta, "\n"))
		field("payload", string(l.Payload))
		return out.Flush()
	})
}
