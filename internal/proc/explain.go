package proc

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// maxShebang is as much of a script's first line as Linux reads.
const maxShebang = 256

// explain finds the reason behind a failed start. The kernel's own word often
// misleads: "no such file" may mean the directory, the interpreter or the loader.
func explain(spec Spec, err error) error {
	err = cause(err)
	if spec.Dir != "" {
		if _, dirErr := os.Stat(spec.Dir + "/."); dirErr != nil {
			return startError(spec, fmt.Errorf("working directory %q: %w", spec.Dir, cause(dirErr)), "create it, or correct dir")
		}
	}
	path := spec.file()
	if fileErr := checkExecutable(path); fileErr != nil {
		return fileErr
	}
	reason, cure := diagnose(path, err)
	if reason == "" {
		return fmt.Errorf("cannot start %q: %w", spec.Path, err)
	}
	return startError(spec, fmt.Errorf("%s (%w)", reason, err), cure)
}

func startError(spec Spec, err error, cure string) error {
	return hint.Wrap(fmt.Errorf("cannot start %q: %w", spec.Path, err), cure)
}

const (
	crlfReason = "its #! line ends in CRLF"
	crlfCure   = "save the script with LF line endings, as dos2unix does"
)

func diagnose(path string, err error) (reason, cure string) {
	missing, badFormat := errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ENOEXEC)
	line := firstLine(path)
	words := shebang(line)
	switch {
	case errors.Is(err, syscall.ETXTBSY):
		return "it is open for writing", "wait until it has been built or copied"
	case !missing && !badFormat && !errors.Is(err, syscall.EACCES):
		return "", ""
	case len(words) == 1 && strings.HasSuffix(line, "\r"):
		return crlfReason, crlfCure
	case len(words) > 0:
		return fmt.Sprintf("its interpreter %q cannot be run", words[0]), "install it, or correct the #! line"
	case strings.HasPrefix(line, "\ufeff#!"):
		return "a byte order mark stands before its #! line", "save the script as UTF-8 without a BOM"
	case missing:
		return "the dynamic loader that it names is missing", "link it statically, or build it on this system"
	case !badFormat:
		return "", ""
	}
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if program, err := elf.Open(path); err == nil {
		defer program.Close()
		machine := strings.ToLower(strings.TrimPrefix(program.Machine.String(), "EM_"))
		return fmt.Sprintf("it is an ELF file for %s, which this machine cannot run", machine), "build it as a program for " + platform
	}
	return "it is neither a program for " + platform + " nor a script with a #! line", "start a script with a line such as #!/bin/sh"
}

// checkScript foresees the kernel's refusal of a script. A wrapper such as stdbuf
// would hide the reason, and hand a script with no #! line to the shell.
func checkScript(spec Spec) error {
	line := firstLine(spec.file())
	words := shebang(line)
	isBinary := func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) }
	switch {
	case len(words) == 1 && strings.HasSuffix(line, "\r"):
		return explain(spec, syscall.ENOENT)
	case len(words) > 0:
		if _, err := os.Stat(Spec{Path: words[0], Dir: spec.Dir}.file()); err != nil {
			return explain(spec, err)
		}
	case line != "" && !strings.ContainsFunc(line, isBinary):
		return explain(spec, syscall.ENOEXEC)
	}
	return checkEnvShebang(spec)
}

// checkEnvShebang catches "#!/usr/bin/env python3" followed by CRLF. That does
// start, and env then fails to find a program whose name ends in an unseen CR.
func checkEnvShebang(spec Spec) error {
	line := firstLine(spec.file())
	if words := shebang(line); len(words) == 2 && filepath.Base(words[0]) == "env" && strings.HasSuffix(line, "\r") {
		return startError(spec, errors.New(crlfReason), crlfCure)
	}
	return nil
}

// file is Path as seen from our working directory rather than the child's.
func (s Spec) file() string {
	if filepath.IsAbs(s.Path) {
		return s.Path
	}
	return filepath.Join(s.Dir, s.Path)
}

func firstLine(path string) string {
	if !isFile(path) {
		return "" // opening a FIFO would block
	}
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, maxShebang))
	line, _, _ := strings.Cut(string(head), "\n")
	return line
}

// shebang returns the words of a #! line, and nil for any other line.
func shebang(line string) []string {
	if command, ok := strings.CutPrefix(line, "#!"); ok {
		return strings.Fields(command)
	}
	return nil
}
