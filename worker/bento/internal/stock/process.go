// Package stock drives a stock Bento or Benthos binary, in its streams mode,
// with only the flags, components and Bloblang that both have. Each part of a
// gear is a stream of its own, so that one that waits holds up no other.
//
// Both directions are HTTPS on loopback, with a certificate and a password that
// are made for the one process and reach it through pipes.
package stock

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gearbox-project/gearbox/worker/bento/internal/benthos"
	"github.com/gearbox-project/gearbox/worker/bento/internal/rewrite"
	"github.com/gearbox-project/gearbox/worker/bento/internal/tree"
)

type object = map[string]any

// Options says how to run a binary.
type Options struct {
	Path string
	// Resources is a mapping of the sections that all streams share.
	Resources *yaml.Node
	LogLevel  string
	Metrics   bool
	// Log is called for each line of its log, from one goroutine.
	Log func(Line)
	// Died is called if it ends before Close, and must end this process.
	Died func(*os.ProcessState)
}

// Engine is a running binary. A call that loses touch with it never returns:
// no message may count as failed for that, and Options.Died is about to be called.
type Engine struct {
	cmd         *exec.Cmd
	url         string
	client      *http.Client
	password    string
	certificate []byte
	identity    tls.Certificate

	closing atomic.Bool
	exited  chan struct{}

	lastID atomic.Int64
	// streams maps an ID to its *stream, and inputs to its *Input.
	streams, inputs sync.Map
	inlet           func() (url string, err error)
}

var (
	runArgs  = []string{"-c", inherited(0), "-r", inherited(3), "--chilled", "streams"}
	lintArgs = []string{"lint", inherited(0)}
)

// IsCall reports whether args are those that this package starts a binary with.
func IsCall(args []string) bool {
	return slices.Equal(args, runArgs) || slices.Equal(args, lintArgs) || slices.Equal(args, listArgs)
}

// Start runs the binary in this process's group, and waits until it takes streams.
func Start(options Options) (*Engine, error) {
	e := &Engine{password: rand.Text(), exited: make(chan struct{})}
	e.inlet = sync.OnceValues(e.listen)
	key, err := e.certify()
	if err != nil {
		return nil, err
	}
	address, release, err := reservePort()
	if err != nil {
		return nil, err
	}
	defer release()
	e.url = "https://" + address
	rewrite.Translate(options.Resources, listPath.String(), "pipeline.processors")
	rewrite.MarkLogs(tree.Get(options.Resources, "processor_resources"), spoken)
	resources, resourcesErr := tree.Render(placeholders(options.Resources))
	text, err := e.rootConfig(options, address)
	if err = errors.Join(err, resourcesErr); err != nil {
		return nil, err
	}
	e.cmd = exec.Command(options.Path, runArgs...)
	if os.Getenv("GOGC") == "" {
		e.cmd.Env = append(os.Environ(), "GOGC=400") // As for the worker: a small heap and much garbage.
	}
	logged, log, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	e.cmd.Stdout, e.cmd.Stderr = log, os.Stderr
	if err := errors.Join(startWith(e.cmd, []byte(text), e.certificate, key, []byte(resources)), log.Close()); err != nil {
		return nil, err
	}
	go e.watch(logged, options)
	for delay := time.Millisecond; ; delay = min(delay+time.Millisecond, 20*time.Millisecond) {
		if status, _, _ := e.try(http.MethodGet, "/streams", nil); status == http.StatusOK {
			return e, e.buildResources(options.Resources)
		}
		time.Sleep(delay)
	}
}

// placeholders returns resources with the same labels that do nothing, so that the real ones may name each other in any order.
// Given those at its start, Bento would exit on a bad one, and Benthos would leave each to its first use.
func placeholders(sections *yaml.Node) *yaml.Node {
	all := tree.Object()
	for section := range slices.Chunk(sections.Content, 2) {
		kind, list := "noop", tree.List()
		if section[0].Value == "rate_limit_resources" {
			kind = "local"
		}
		for _, resource := range section[1].Content {
			list.Content = append(list.Content, tree.Object("label", tree.Text(resource, "label"), kind, tree.Object()))
		}
		tree.Set(all, section[0].Value, list)
	}
	return all
}

// buildResources has each resource built, in the place of its placeholder.
func (e *Engine) buildResources(sections *yaml.Node) error {
	for section := range slices.Chunk(sections.Content, 2) {
		for i, resource := range section[1].Content {
			text, err := tree.Render(resource)
			if err != nil {
				return err
			}
			path := "/resources/" + strings.TrimSuffix(section[0].Value, "_resources") + "/" + tree.Text(resource, "label")
			if err := e.configure(path, text); err != nil {
				at := fmt.Sprintf("%s.%d", section[0].Value, i)
				return fmt.Errorf("%s: %s", benthos.AtPath(at), benthos.MovePaths(err.Error(), func(path string) string {
					return at + strings.TrimPrefix(path, section[0].Value)
				}))
			}
		}
	}
	return nil
}

// configure posts a config that has been linted as the user wrote it.
func (e *Engine) configure(path, text string) error {
	if status, reply := e.call(http.MethodPost, path+"?chilled=true", []byte(text)); status != http.StatusOK {
		return errors.New(benthos.RefusalOfConfig(reply))
	}
	return nil
}

func (e *Engine) rootConfig(options Options, address string) (string, error) {
	hash := sha256.Sum256([]byte(e.password))
	root := object{
		"http": object{"enabled": true, "address": address, "cert_file": inherited(1), "key_file": inherited(2), "basic_auth": object{
			"enabled": true, "username": user, "algorithm": "sha256", "password_hash": base64.StdEncoding.EncodeToString(hash[:]),
		}},
		"logger":  object{"level": options.LogLevel, "format": "json", "add_timestamp": false},
		"metrics": object{"none": object{}},
	}
	if options.Metrics {
		root["metrics"] = object{"json_api": object{}}
	}
	return render(root)
}

func render(root object) (string, error) {
	var node yaml.Node
	if err := node.Encode(root); err != nil {
		return "", err
	}
	return tree.Render(&node)
}

// certify makes the certificate that each side knows the other's server by.
func (e *Engine) certify() (keyPEM []byte, err error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(100, 0, 0)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	e.identity = tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}
	e.certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(e.certificate)
	e.client = &http.Client{Transport: &http.Transport{
		TLSClientConfig:    &tls.Config{RootCAs: roots, DynamicRecordSizingDisabled: true},
		DisableCompression: true, MaxIdleConnsPerHost: 1024, WriteBufferSize: 16 << 10, TLSHandshakeTimeout: 10 * time.Second,
	}}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), errors.Join(certificateErr, keyErr)
}

// reservePort finds a port for the binary. On Linux a socket that is bound and
// does not listen keeps it from being handed out again, and lets the binary in.
func reservePort() (address string, release func(), err error) {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fd)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return "", nil, err
	}
	release = sync.OnceFunc(func() { _ = syscall.Close(fd) })
	err = errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, nameErr := syscall.Getsockname(fd)
	if err = cmp.Or(err, nameErr); err != nil || runtime.GOOS != "linux" {
		release()
	}
	if err != nil {
		return "", nil, fmt.Errorf("no port on loopback for the engine: %w", err)
	}
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port), release, nil
}

// inherited is the path at which a child reads the index-th of the files of startWith.
func inherited(index int) string { return fmt.Sprintf("/dev/fd/%d", 3+index) }

// startWith starts cmd with a pipe for each file's content.
func startWith(cmd *exec.Cmd, files ...[]byte) error {
	for _, content := range files {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		defer r.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, r)
		go func() {
			_, _ = w.Write(content) // A child that does not read it all says why itself.
			_ = w.Close()
		}()
	}
	return cmd.Start()
}

// watch relays the log until the binary exits.
func (e *Engine) watch(logged *os.File, options Options) {
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		for lines := bufio.NewReader(logged); ; {
			text, err := lines.ReadBytes('\n')
			if e.relay(text, options.Log); err != nil {
				return
			}
		}
	}()
	_ = e.cmd.Wait() // ProcessState tells all.
	select {
	case <-relayed:
	case <-time.After(200 * time.Millisecond): // A child of its own holds the pipe.
	}
	if !e.closing.Load() {
		options.Died(e.cmd.ProcessState)
	}
	close(e.exited)
}

// Close stops the binary, and kills it if that takes longer than patience.
func (e *Engine) Close(patience time.Duration) {
	e.closing.Store(true)
	e.client.CloseIdleConnections()
	_ = e.cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(patience, func() { _ = e.cmd.Process.Kill() }).Stop()
	<-e.exited
}

// abandon gives a binary that has broken off the time to die by itself, so that its own status is the one reported.
func (e *Engine) abandon(cause error) {
	time.Sleep(2 * time.Second)
	if !e.closing.Load() {
		fmt.Fprintln(os.Stderr, "lost touch with the engine:", cause)
		_ = e.cmd.Process.Kill()
	}
	select {}
}

const user = "gearbox"

func (e *Engine) try(method, path string, body []byte) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(context.Background(), method, e.url+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.SetBasicAuth(user, e.password)
	response, err := e.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = readAll(response.Body, response.ContentLength)
	return response.StatusCode, reply, err
}

// readAll takes the size of a body, or -1.
func readAll(body io.Reader, size int64) ([]byte, error) {
	if size < 0 {
		return io.ReadAll(body)
	}
	all := make([]byte, size)
	_, err := io.ReadFull(body, all)
	return all, err
}

func (e *Engine) call(method, path string, body []byte) (status int, reply []byte) {
	status, reply, err := e.try(method, path, body)
	if err != nil {
		e.abandon(err)
	}
	return status, reply
}
