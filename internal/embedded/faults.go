package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/gearbox-project/gearbox/internal/hint"
	"github.com/gearbox-project/gearbox/internal/state"
)

// probeSize covers a whole batch, which is written twice: staged, then stored.
const probeSize = 2*maxBatchBytes + 1<<20

// disabling matches the errors after which JetStream stores nothing until it
// is restarted. Its log is the only place where it tells.
var disabling = regexp.MustCompile(`(?i)critical write error|will be disabled|disabling jetstream`)

// logger passes the server's log on, and reports the faults in it.
type logger struct {
	log  zerolog.Logger
	fail context.CancelCauseFunc
}

func (l logger) Tracef(string, ...any)           {}
func (l logger) Debugf(string, ...any)           {}
func (l logger) Noticef(format string, v ...any) { l.log.Trace().Msgf(format, v...) }

func (l logger) Warnf(format string, v ...any) {
	// The size is our choice, so that any message fits; the user can do nothing about it.
	if !strings.HasPrefix(format, "Maximum payloads over") {
		l.log.Warn().Msgf(format, v...)
	}
}

func (l logger) Errorf(format string, v ...any) {
	if text := fmt.Sprintf(format, v...); disabling.MatchString(text) {
		l.Fatalf("%s", text)
	} else {
		l.log.Error().Msg(text)
	}
}

// Fatalf logs at debug level, because the next caller gets it as an error.
func (l logger) Fatalf(format string, v ...any) {
	l.log.Debug().Msgf(format, v...)
	l.fail(fmt.Errorf(format, v...))
}

func (s *Server) streamsDir() string {
	return filepath.Join(s.dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
}

// checkRecovered refuses a start that left stored messages out. JetStream only
// warns of a stream it cannot read, and would let a new one overwrite it.
func (s *Server) checkRecovered(in *instance) error {
	report, err := in.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	if err != nil {
		return err
	}
	recovered := map[string]bool{}
	for _, account := range report.AccountDetails {
		for _, stream := range account.Streams {
			recovered[stream.Name] = true
		}
	}
	streams, err := os.ReadDir(s.streamsDir())
	if err != nil {
		return err
	}
	for _, stream := range streams {
		dir := filepath.Join(s.streamsDir(), stream.Name())
		// A leading dot marks a stream that is being deleted.
		if recovered[stream.Name()] || stream.Name()[0] == '.' || !mayHoldMessages(dir) {
			continue
		}
		if _, err := os.Stat(filepath.Join(dir, server.JetStreamMetaFileKey)); err == nil {
			return hint.Wrap(fmt.Errorf("cannot read the encrypted stream %s", stream.Name()), "give the key that it was written with, in --state-key-file")
		}
		return hint.Wrap(fmt.Errorf("cannot read the stream %s", stream.Name()), fmt.Sprintf("restore %s from a backup, or move it away to start without it", dir))
	}
	return nil
}

func mayHoldMessages(streamDir string) bool {
	files, err := os.ReadDir(filepath.Join(streamDir, "msgs"))
	for _, file := range files {
		if info, err := file.Info(); filepath.Ext(file.Name()) == ".blk" && (err != nil || info.Size() > 0) {
			return true
		}
	}
	return errors.Is(err, fs.ErrPermission)
}

// explain finds the cause of a failure by trying the disk itself: JetStream's
// own words for a full one can be as vague as "batch is incomplete".
func (s *Server) explain(failure error) error {
	if errors.Is(failure, ErrClosed) {
		return failure
	}
	errno, ok := errors.AsType[syscall.Errno](s.probe())
	switch {
	case !ok:
		return fmt.Errorf("store %s: %w", s.dir, failure)
	case state.IsFull(errno):
		return state.ExplainDisk(s.dir, errno)
	default:
		return state.NotWritable(s.dir, errno)
	}
}

func (s *Server) probe() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.dir, "probe")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// Unlinked first, so that a crash leaves nothing on a disk that is short of room.
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	block := make([]byte, 1<<20)
	for written := 0; written < probeSize && err == nil; written += len(block) {
		_, err = file.Write(block)
	}
	return err
}
