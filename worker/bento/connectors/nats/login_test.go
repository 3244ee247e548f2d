package nats

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/gearbox-project/gearbox/e2e/servers"
)

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// writeCertificate makes one that is its own authority.
func writeCertificate(t *testing.T) (certificateFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = rand.Text()
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})), writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

type keyPair struct {
	nkeys.KeyPair
	public string
	seed   []byte
}

func newKey(t *testing.T, create func() (nkeys.KeyPair, error)) (k keyPair) {
	var err error
	k.KeyPair, err = create()
	must(t, err)
	k.public, err = k.PublicKey()
	must(t, err)
	k.seed, err = k.Seed()
	must(t, err)
	return k
}

func (k keyPair) sign(t *testing.T, claims jwt.Claims) string {
	token, err := claims.Encode(k.KeyPair)
	must(t, err)
	return token
}

func TestLogins(t *testing.T) {
	t.Parallel()
	serverCert, serverKey := writeCertificate(t)
	clientCert, clientKey := writeCertificate(t)
	operator, system, account := newKey(t, nkeys.CreateOperator), newKey(t, nkeys.CreateAccount), newKey(t, nkeys.CreateAccount)
	user, stranger := newKey(t, nkeys.CreateUser), newKey(t, nkeys.CreateUser)
	token := account.sign(t, jwt.NewUserClaims(user.public))
	creds, err := jwt.FormatUserConfig(token, user.seed)
	must(t, err)
	trusting := func(authority string) string {
		return fmt.Sprintf("urls: [ADDRESS], tls: {enabled: true, root_cas_file: %q, client_certs: [{cert_file: %q, key_file: %q}]}", authority, clientCert, clientKey)
	}
	for name, c := range map[string]struct {
		config string
		login  []nats.Option
		right  []string
		wrong  string
	}{
		"password": {
			"authorization {timeout: 60, user: u, password: 'se/same'}", []nats.Option{nats.UserInfo("u", "se/same")},
			[]string{"urls: ['nats://u:se%2Fsame@ADDRESS']"}, "urls: ['nats://u:barley@ADDRESS']",
		},
		"token": {"authorization {timeout: 60, token: sesame}", []nats.Option{nats.Token("sesame")}, []string{"urls: ['sesame@ADDRESS']"}, "urls: ['barley@ADDRESS']"},
		"nkey": {
			fmt.Sprintf("authorization {timeout: 60, users: [{nkey: %s}]}", user.public), []nats.Option{nats.Nkey(user.public, user.Sign)},
			[]string{fmt.Sprintf("auth: {nkey_file: %q}", writeFile(t, user.seed))}, fmt.Sprintf("auth: {nkey_file: %q}", writeFile(t, stranger.seed)),
		},
		"jwt": {
			fmt.Sprintf("authorization {timeout: 60}\noperator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%[2]s: %q, %s: %q}",
				operator.sign(t, jwt.NewOperatorClaims(operator.public)), system.public, operator.sign(t, jwt.NewAccountClaims(system.public)),
				account.public, operator.sign(t, jwt.NewAccountClaims(account.public))),
			[]nats.Option{nats.UserJWTAndSeed(token, string(user.seed))},
			[]string{fmt.Sprintf("auth: {user_credentials_file: %q}", writeFile(t, creds)), fmt.Sprintf("auth: {user_jwt: %s, user_nkey_seed: %s}", token, user.seed)},
			fmt.Sprintf("auth: {user_jwt: %s, user_nkey_seed: %s}", token, stranger.seed),
		},
		"tls": {
			fmt.Sprintf("tls {timeout: 60, verify: true, cert_file: %q, key_file: %q, ca_file: %q}", serverCert, serverKey, clientCert),
			[]nats.Option{nats.RootCAs(serverCert), nats.ClientCert(clientCert, clientKey)}, []string{trusting(serverCert)}, trusting(clientCert),
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, servers.NATSOptions{Config: c.config, Login: c.login})
			ping := func(fields string) error {
				return r.coreWriter("subject: s, " + strings.ReplaceAll(fields, "ADDRESS", r.Address)).Ping(r.ctx)
			}
			for _, fields := range c.right {
				must(t, ping(fields))
			}
			err := ping(c.wrong)
			wantOutage(t, err, map[bool]string{true: "unknown authority", false: "uthorization"}[name == "tls"])
			want(t, "that the error has the secret", strings.Contains(err.Error(), "barley"), false)
		})
	}
}

func TestFaultyConfigsAreRefused(t *testing.T) {
	builders := map[string]func(string) error{
		"core": func(fields string) error {
			_, err := construct(coreInputSpec(), newCoreReader, fields)
			return err
		},
		"stream": func(fields string) error {
			_, err := construct(streamInputSpec(), newStreamReader, fields)
			return err
		},
		"output": func(fields string) error {
			_, err := construct(outputSpec("", 1), newCoreWriter, fields)
			return err
		},
		"cache": func(fields string) error {
			_, err := construct(bucketSpec(), newBucket, fields)
			return err
		},
	}
	for _, c := range [][3]string{
		{"core", "urls: [' , '], subject: s", "urls is empty"},
		{"core", "urls: ['nats://u:a/b@h'], subject: s", "URL 1 of urls is malformed"},
		{"core", "urls: [h], subject: 'a.>.b'", "before its last token"},
		{"core", "urls: [h], subject: s, queue: 'a b'", "white space"},
		{"core", "urls: [h], subject: s, prefetch_count: -1", "negative"},
		{"core", "urls: [h], subject: s, auth: {user_jwt: j}", "set both"},
		{"core", "urls: [h], subject: s, auth: {nkey_file: a, user_credentials_file: b}", "more than one"},
		{"stream", "urls: [h], durable: d", "set subject or stream"},
		{"stream", "urls: [h], subject: s, durable: a.b", `"a.b"`},
		{"stream", "urls: [h], subject: s, ack_wait: soon", "duration"},
		{"output", "urls: [h], subject: 'a..b'", "empty token"},
		{"output", "urls: [h], subject: s, headers: {'a:b': c}", "name of a header"},
		{"cache", "urls: [h], bucket: a.b", "name of a bucket"},
	} {
		if err := builders[c[0]](c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s {%s} gives %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
