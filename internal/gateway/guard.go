package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/gearbox-project/gearbox/internal/hint"
)

// forwardingHeaders are what a proxy adds to a request that it makes for somebody else.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// guard decides who may use the endpoints that can start commands and show configs.
type guard struct{ token string }

// admits answers a request that it does not let in.
func (g guard) admits(w http.ResponseWriter, r *http.Request) bool {
	if g.token != "" {
		if g.bearsToken(r) {
			return true
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, hint.Join("the dynamic API needs the supervisor's token", "send Authorization: Bearer TOKEN"), http.StatusUnauthorized)
		return false
	}
	err := checkLocal(r)
	if err != nil {
		http.Error(w, hint.Join("the dynamic API refuses "+err.Error(), "to let others in, run with GEARBOX_TOKEN or --token-file"),
			http.StatusForbidden)
	}
	return err == nil
}

func (g guard) bearsToken(r *http.Request) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if g.token == "" || !strings.EqualFold(scheme, "Bearer") {
		return false
	}
	// Digests, so that the time taken does not tell the length either.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(g.token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// checkLocal names what a request is, unless our own user or root makes it on purpose.
func checkLocal(r *http.Request) error {
	caller, _ := netip.ParseAddrPort(r.RemoteAddr)
	server, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	switch {
	case !ok || !caller.Addr().IsLoopback():
		return errors.New("a caller that is not on loopback")
	case !namesLoopback(r.Host): // A page whose own name has been made to resolve to loopback.
		return errors.New("a Host other than localhost or a loopback address")
	case (origin != "" && origin != "http://"+r.Host) || !slices.Contains([]string{"", "none", "same-origin"}, site):
		return errors.New("a cross-origin request")
	case slices.ContainsFunc(forwardingHeaders, func(name string) bool { return r.Header[name] != nil }):
		return errors.New("a request that a proxy has forwarded")
	}
	uid, err := socketOwner(caller, server.AddrPort())
	if err != nil {
		return fmt.Errorf("a caller whose user it cannot tell: %w", err)
	} else if uid != 0 && uid != uint64(os.Geteuid()) {
		return errors.New("a user other than the supervisor's own and root")
	}
	return nil
}

func namesLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	address, _ := netip.ParseAddr(name)
	return address.IsLoopback() || strings.EqualFold(name, "localhost")
}
