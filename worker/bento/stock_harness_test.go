package bento_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/scenario"
	"github.com/gearbox-project/gearbox/worker/bento"
	"github.com/gearbox-project/gearbox/worker/bento/internal/stock"
)

// secondRunEnv names the binary that newRig gives every bento gear.
const secondRunEnv = "GEARBOX_TEST_SECOND_RUN"

// notOnABinary are the tests that the second run leaves out, each with its reason. docs/engines.md states these differences.
var notOnABinary = map[string]string{
	"TestGearKeepsTheTypesOfItsInputsMetadata":           "bytes and timestamps cross to a binary as strings",
	"TestGearKeepsAFailedMessageFromEveryOutput/dynamic": "dynamic inputs and outputs run on the built-in engine only",
}

// builtBinaries is a directory for TestMain to remove.
var builtBinaries string

var buildBenthos = sync.OnceValues(func() (path string, err error) {
	if builtBinaries, err = os.MkdirTemp("", "gearbox-engine"); err != nil {
		return "", err
	}
	path = filepath.Join(builtBinaries, "benthos")
	if said, err := exec.Command("go", "build", "-o", path, "github.com/redpanda-data/benthos/v4/cmd/benthos").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, said)
	}
	return path, nil
})

// stockBinary returns what GEARBOX_TEST_ENGINE names, or else the Benthos command.
func stockBinary(t *testing.T) string {
	t.Helper()
	if path := os.Getenv("GEARBOX_TEST_ENGINE"); path != "" {
		return path
	}
	path, err := buildBenthos()
	must(t, err)
	return path
}

// richerEngine returns a binary with methods, an output and a field that the worker has not, as Bento has. It is this program.
func richerEngine(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	must(t, err)
	return path
}

func playRicherEngine() {
	if !stock.IsCall(os.Args[1:]) {
		return
	}
	err := errors.Join(
		bloblang.RegisterMethod("doubled", func(...any) (bloblang.Method, error) {
			return bloblang.Int64Method(func(n int64) (any, error) { return 2 * n, nil }), nil
		}),
		bloblang.RegisterMethod("go_type", func(...any) (bloblang.Method, error) {
			return func(value any) (any, error) { return fmt.Sprintf("%T", value), nil }, nil
		}),
		service.RegisterBatchOutput("redis_list", service.NewConfigSpec().Field(service.NewInterpolatedStringField("key")), newListInFile),
		service.RegisterBatchBuffer("memory", service.NewConfigSpec().Field(service.NewBoolField("spillover").Default(false)),
			func(*service.ParsedConfig, *service.Resources) (service.BatchBuffer, error) {
				return nil, errors.ErrUnsupported
			}),
	)
	if err != nil {
		panic(err)
	}
	bento.ServeAsEngine()
}

// listInFile stands in for a Redis list. It writes each batch as a line of the file that its key names.
type listInFile struct{ key *service.InterpolatedString }

func newListInFile(conf *service.ParsedConfig, _ *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
	key, err := conf.FieldInterpolatedString("key")
	return listInFile{key}, service.BatchPolicy{}, 1, err
}

func (listInFile) Connect(context.Context) error { return nil }
func (listInFile) Close(context.Context) error   { return nil }

func (l listInFile) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	var line []byte
	for _, msg := range batch {
		body, _ := msg.AsBytes() // It has no errors.
		line = append(append(line, body...), ' ')
	}
	path, _ := l.key.TryString(batch[0]) // Then the file does not open.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

// on sets supervise.engine for each bento gear.
func (r *rig) on(binary string) *rig {
	for _, gear := range r.scenario.Gears {
		if gear.Type == scenario.Bento {
			gear.Supervise.Engine = binary
		}
	}
	if reason, leftOut := notOnABinary[r.t.Name()]; leftOut {
		r.t.Skip(reason)
	}
	return r
}

func stockRig(t *testing.T, text string) *rig {
	t.Helper()
	return newRig(t, text).on(stockBinary(t))
}

func TestStockRunsEveryGearTest(t *testing.T) {
	t.Parallel()
	second := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestGear", "-test.v")
	second.Env = append(os.Environ(), secondRunEnv+"="+stockBinary(t))
	said, err := second.CombinedOutput()
	if passed := strings.Count(string(said), "--- PASS"); err == nil && passed > 0 {
		t.Logf("%d passed", passed)
		return
	}
	t.Errorf("%v; to run one again, set %s to a binary\n%s", err, secondRunEnv,
		regexp.MustCompile(`(?m)^(=== (RUN|PAUSE|CONT)| *--- PASS).*\n`).ReplaceAll(said, nil))
}
