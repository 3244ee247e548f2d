package sockets

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/gearbox-project/gearbox/internal/hint"
)

var clientAuths = map[string]tls.ClientAuthType{
	"no": tls.NoClientCert, "request": tls.RequestClientCert, "require_any": tls.RequireAnyClientCert,
	"require_valid": tls.RequireAndVerifyClientCert, "verify_if_given": tls.VerifyClientCertIfGiven,
}

func serverTLSField() *service.ConfigField {
	return service.NewObjectField("tls",
		service.NewStringField("cert_file").Optional(),
		service.NewStringField("key_file").Optional(),
		service.NewBoolField("self_signed").Default(false),
		service.NewStringEnumField("client_auth", slices.Sorted(maps.Keys(clientAuths))...).Default("no"),
	).Optional()
}

type serverTLS struct {
	certFile, keyFile string
	selfSigned        bool
	clientAuth        tls.ClientAuthType
}

// parseServerTLS reads fields of which any may be absent.
func parseServerTLS(conf *service.ParsedConfig) (s serverTLS, err error) {
	s.certFile, _ = conf.FieldString("cert_file")
	s.keyFile, _ = conf.FieldString("key_file")
	s.selfSigned, _ = conf.FieldBool("self_signed")
	name, _ := conf.FieldString("client_auth")
	auth, known := clientAuths[name]
	if !known && name != "" {
		return s, fmt.Errorf("the client_auth %q is unknown", name)
	}
	s.clientAuth = auth
	return s, nil
}

func (s serverTLS) config() (*tls.Config, error) {
	var certificate tls.Certificate
	var err error
	switch {
	case s.certFile != "" && s.keyFile != "":
		certificate, err = tls.LoadX509KeyPair(s.certFile, s.keyFile)
	case s.selfSigned:
		certificate, err = selfSigned()
	default:
		err = hint.New("the server has no certificate", "set tls.cert_file and tls.key_file, or tls.self_signed")
	}
	// A sender that never reads would close on an unread ticket, which resets the connection and drops what it had queued.
	return &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: s.clientAuth, SessionTicketsDisabled: true}, err
}

func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(10, 0, 0)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}, err
}
