package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// writeCertificate makes name.pem and name.key. The certificate is its own authority.
func writeCertificate(r *rig, name string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(r.t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = name
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(r.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(r.t, err)
	r.write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	r.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

// wantTurnedAway checks that a run with these flags shows as unhealthy, for a reason that has the given word.
func wantTurnedAway(r *rig, word string, flags ...string) {
	r.t.Helper()
	run := r.scenario(sourceToPrint, flags...).feed("x\n").start()
	r.awaitUnhealthy("source", word)
	must(r.t, run.cmd.Process.Kill())
	run.wait(-1).wantStdout("")
}

func TestTLSAndClientCertificates(t *testing.T) {
	r, b := newRig(t), newBroker(t)
	writeCertificate(r, "server")
	writeCertificate(r, "client")
	config, err := server.GenTLSConfig(&server.TLSConfigOpts{
		CertFile: r.path("server.pem"), KeyFile: r.path("server.key"), CaFile: r.path("client.pem"), Verify: true,
	})
	must(t, err)
	b.options.TLSConfig, b.options.TLSVerify, b.options.TLSTimeout = config, true, patience.Seconds()
	b.login = []nats.Option{nats.RootCAs(r.path("server.pem")), nats.ClientCert(r.path("client.pem"), r.path("client.key"))}
	b.start()

	trusting := func(ca string) []string {
		return []string{"--nats", b.url, "--nats-ca", ca, "--nats-cert", "client.pem", "--nats-key", "client.key"}
	}
	wantTurnedAway(r, "unknown authority", trusting("client.pem")...)
	wantTurnedAway(r, "certificate required", "--nats", b.url, "--nats-ca", "server.pem")
	r.scenario(sourceToPrint, trusting("server.pem")...).feed(numbers(1, 100)).run(0).wantStdout(numbers(1, 100))
	r.command(append([]string{"status"}, trusting("server.pem")...)...).run(4)
}

func TestCredsAndInboxPrefix(t *testing.T) {
	r, b := newRig(t), newBroker(t)
	newKey := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		key, err := create()
		must(t, err)
		public, err := key.PublicKey()
		must(t, err)
		return key, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		must(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.CreateOperator)
	account, accountID := newKey(nkeys.CreateAccount)
	_, systemID := newKey(nkeys.CreateAccount)
	accountClaims, accounts := jwt.NewAccountClaims(accountID), &server.MemAccResolver{}
	accountClaims.Limits.DiskStorage = jwt.NoLimit
	must(t, accounts.Store(accountID, sign(accountClaims, operator)))
	must(t, accounts.Store(systemID, sign(jwt.NewAccountClaims(systemID), operator)))
	b.options.TrustedKeys, b.options.AccountResolver, b.options.SystemAccount = []string{operatorID}, accounts, systemID
	b.options.AuthTimeout = patience.Seconds()

	user, userID := newKey(nkeys.CreateUser)
	userClaims := jwt.NewUserClaims(userID)
	userClaims.Sub.Deny.Add("_INBOX.>")
	seed, err := user.Seed()
	must(t, err)
	creds, err := jwt.FormatUserConfig(sign(userClaims, account), seed)
	must(t, err)
	r.write("user.creds", strings.ReplaceAll(string(creds), "\n", "\r\n"))
	b.login = []nats.Option{nats.UserCredentials(r.path("user.creds"))}
	b.start()

	wantTurnedAway(r, "uthorization", "--nats", b.url)
	r.scenario(sourceToPrint, "--nats", b.url, "--nats-creds", "user.creds", "--nats-inbox-prefix", "_RACK").
		feed(numbers(1, 100)).run(0).wantStdout(numbers(1, 100))
}
