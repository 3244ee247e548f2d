package proc

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gearbox-project/gearbox/internal/hint"
)

func expectAdvice(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || !errors.As(err, new(*hint.Error)) {
		t.Errorf("got %v; want %q and a hint", err, want)
	}
}

func TestFind(t *testing.T) {
	dir := t.TempDir()
	bin := filepath.Join(dir, "bin")
	check(os.Mkdir(bin, 0o755))
	for name, mode := range map[string]os.FileMode{"bin/tool": 0o755, "bin/plain": 0o644, "local": 0o755} {
		check(os.WriteFile(filepath.Join(dir, name), nil, mode))
	}
	t.Setenv("PATH", bin)
	t.Chdir(dir)
	tool := filepath.Join(bin, "tool")
	for name, from := range map[string]string{"tool": "", "./tool": "bin", "bin/tool": "", tool: "elsewhere"} {
		if got, err := Find(name, from); got != tool || err != nil {
			t.Errorf("%s from %q: got %q, %v", name, from, got, err)
		}
	}
	for name, want := range map[string]string{
		"":          "is empty",
		"absent":    "not in PATH",
		"tool -v":   "arguments in args",
		"local":     `"./local"`,
		"./absent":  "does not exist",
		"./bin":     "is a directory",
		"plain":     "not executable",
		"bin/plain": "mode -rw-",
	} {
		_, err := Find(name, "")
		expectAdvice(t, err, want)
	}
}

func TestFailedStartsAreExplained(t *testing.T) {
	foreign := must(binary.Append(nil, binary.LittleEndian, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_IA_64), Version: 1,
	}))
	k := newKeeper(t)
	for content, want := range map[string]string{
		"#!/no/such/shell\n":    `interpreter "/no/such/shell"`,
		"#!/bin/sh\r\n":         "CRLF",
		"#!/usr/bin/env sh\r\n": "CRLF",
		"\ufeff#!/bin/sh\n":     "byte order mark",
		"echo hello\n":          "nor a script with a #! line",
		string(foreign):         "for ia_64",
	} {
		dir := t.TempDir()
		check(os.WriteFile(filepath.Join(dir, "program"), []byte(content), 0o755))
		_, err := k.Start(Spec{Path: "./program", Dir: dir})
		expectAdvice(t, err, want)
		if content != string(foreign) {
			_, err = Find("./program", dir)
			expectAdvice(t, err, want)
		}
	}
	_, err := k.Start(Spec{Path: "/bin/sh", Dir: "/no/such/dir"})
	expectAdvice(t, err, `working directory "/no/such/dir"`)
	_, err = k.Start(Spec{Path: "/no/such/program"})
	expectAdvice(t, err, "does not exist")
}
