//go:build !linux

package state

import "os"

func shortAlias(*os.File) (string, bool) { return "", false }

func heldByProcesses() []string { return nil }
