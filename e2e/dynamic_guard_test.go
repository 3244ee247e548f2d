package e2e

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

const dynamicToken = "the-token-of-this-test"

var openPaths = []string{"/ping", "/ready", "/metrics", "/stats"}

func TestDynamicGuardRefusesPages(t *testing.T) {
	r := newRig(t)
	_, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {}}"))
	p.await("/ready", 200)
	for _, header := range []string{
		"Origin: https://example.com", "Origin: null", "Origin: http://127.0.0.1:1", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site",
		"Host: example.com", "Host: localhost.example.com", "Host: 127.0.0.1.example.com:80", "X-Forwarded-For: 192.0.2.1",
	} {
		for _, request := range []string{"POST /outputs/x", "POST /gears/g/outputs/x", "DELETE /inputs/x", "GET /inputs"} {
			p.want(403, request, "drop: {}", header, "Gearbox-Admitted: 1")
		}
		for _, path := range openPaths {
			p.want(200, "GET "+path, "", header)
		}
	}
	p.wantMembers("/outputs")
	for _, header := range []string{"Origin: http://" + p.address, "Sec-Fetch-Site: none", "Host: LOCALHOST:1", "Host: [::1]:1"} {
		p.want(200, "GET /inputs", "", header)
	}
}

func TestDynamicGuardRefusesAnotherUser(t *testing.T) {
	needs(t, "curl")
	if os.Geteuid() != 0 && os.Getenv("CI") != "" {
		t.Fatal("this test needs root, to start a child as another user")
	} else if os.Geteuid() != 0 {
		t.Skip("this test needs root, to start a child as another user")
	}
	r := newRig(t)
	_, p := r.serveDynamic("gears:\n" + bentoGear("g", "input: {dynamic: {}}, output: {dynamic: {}}"))
	p.await("/ready", 200)
	curlAs := func(uid uint32, path string, args ...string) string {
		cmd := exec.Command("curl", append([]string{"-q", "-s", "--noproxy", "*", "-w", " [%{http_code}]", "http://" + p.address + path}, args...)...)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return newProcess(t, cmd).run(0).stdout.String()
	}
	const other = 54321
	wantContains(t, "the reply", curlAs(other, "/outputs/x", "-d", "drop: {}"), "a user other than", "[403]")
	wantContains(t, "the reply", curlAs(other, "/gears/g/inputs"), "[403]")
	for _, path := range openPaths {
		wantContains(t, path, curlAs(other, path), "[200]")
	}
	p.wantMembers("/outputs")
	wantContains(t, "the reply to root", curlAs(0, "/outputs/x", "-d", "drop: {}"), "[200]")
}

func TestDynamicGuardWithAToken(t *testing.T) {
	for _, from := range []string{"variable", "file"} {
		t.Run(from, func(t *testing.T) {
			r := newRig(t)
			var flags []string
			if r.env = []string{"GEARBOX_TOKEN=" + dynamicToken}; from == "file" {
				r.env, flags = []string{"GEARBOX_TOKEN=overruled"}, []string{"--token-file", r.write("token", dynamicToken+"\r\n")}
			}
			_, p := r.serveDynamic("gears:\n"+bentoGear("g", `input: {dynamic: {}}, output: {sync_response: {}},
    pipeline: {processors: [{mapping: 'root = [env("GEARBOX_TOKEN"), @Authorization]'}]}`), flags...)
			p.await("/ready", 200)
			for _, path := range openPaths {
				p.want(200, "GET "+path, "")
			}
			p.want(401, "GET /inputs", "")
			for _, wrong := range []string{"Bearer", "Bearer overruled", "Bearer " + dynamicToken + "x", "Basic " + dynamicToken, dynamicToken} {
				p.want(401, "POST /gears/g/inputs/x", "http_server: {}", "Authorization: "+wrong)
			}
			bearer := "Authorization: bearer " + dynamicToken
			p.want(200, "POST /inputs/x", "http_server: {}", bearer, "Host: example.com", "X-Forwarded-For: 192.0.2.1")
			wantText(t, "what the gear sees", p.want(200, "POST /post", "x", bearer), "[null,null]")
			wantText(t, "what the gear sees", p.want(200, "POST /post", "x", "Authorization: Bearer its-own"), `[null,"Bearer its-own"]`)
		})
	}
}

func TestDynamicGuardHasNoWayRound(t *testing.T) {
	for name, path := range map[string]string{"prefix": "/", "variables": "/{a}/{b}", "pattern": "/{all:.*}", "beneath": "/outputs/{a}"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.env = []string{"GEARBOX_TOKEN=" + dynamicToken}
			server := `input: {http_server: {path: "` + path + `", allowed_verbs: [GET, POST]}}, `
			// With two dynamic outputs the bare path is nobody's, and so falls to the wildcard.
			_, p := r.serveDynamic("gears:\n" + bentoGear("g", server+"output: {dynamic: {outputs: {hidden: {drop: {}}}}}") +
				bentoGear("twin", "input: {http_server: {address: "+freeAddress(t)+"}}, output: {dynamic: {}}"))
			p.await("/ready", 200)
			for _, prefix := range []string{"", "/gears/g", "/gears/g/", "/gears//g", "/gears/%67", "/gears/g/x/..", "/gears/twin/../g", "/ping/.."} {
				for _, trick := range []string{
					"/outputs", "/outputs/x", "//outputs/x", "/./outputs/x", "/a/../outputs/x", "/a/%2e%2e/outputs/x", "/outputs%2fx",
					"%2foutputs/x", "/%6futputs/x", "/%256futputs/x", "/outputs/x/", "/outputs/hidden", "/gearbox-server-0-/outputs/x",
				} {
					for _, method := range []string{"GET", "POST"} {
						if strings.HasPrefix(prefix+trick, "%") {
							continue
						}
						if _, reply := p.call(method, prefix+trick, "drop: {}", "Gearbox-Admitted: 1"); strings.Contains(reply, "drop") {
							t.Errorf("%s %s showed a config: %s", method, prefix+trick, reply)
						}
					}
				}
			}
			if list := p.want(200, "GET /gears/g/outputs", "", "Authorization: Bearer "+dynamicToken); strings.Count(list, "uptime") != 1 {
				t.Errorf("an output got in: %s", list)
			}
		})
	}
}
