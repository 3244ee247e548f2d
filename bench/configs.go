package main

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

//go:embed configs.yaml
var configsText string

// An ordinaryConfig is a plain config from files to files.
type ordinaryConfig struct {
	Name string `yaml:"name"`
	// Packed is set where each line is gzip in base64. Two versions of the compressor give other bytes, so it is compared unpacked.
	Packed   bool   `yaml:"packed"`
	Sections object `yaml:",inline"`
}

// configs compares ordinary configs, as one gear and as three, with the peer's own command.
func (b *bench) configs() {
	messages := b.count(100_000)
	picked := b.pickConfigs(messages)
	peerName, peer := "Bento's command", os.Getenv(peerEnv)
	if peer == "" {
		peerName, peer = "the engine's command", b.engineCLI()
	}
	peer, gearbox := absoluteProgram(peer), absoluteProgram(b.gearbox)
	fmt.Printf("\nordinary configs: %s beside %s, %s\n", gearbox, peerName, peer)
	for _, config := range picked {
		own := b.inDirectoryOf(config)
		own.writeInputsOf(own.writeYAML("plain.yaml", config.Sections), messages)
		own.writeYAML("three.yaml", config.asThreeGears())
		run := func(scenario string) func() trial {
			return own.fillOut(config, gearbox, "run", scenario, "--state", "state", "--http", "off")
		}
		b.compare("file to file, "+config.Name, messages,
			contender{name: peerName, peer: true, run: own.fillOut(config, peer, "-c", "plain.yaml")},
			contender{name: "gearbox run, one gear", run: run("plain.yaml")},
			contender{name: "gearbox run, three gears", run: run("three.yaml")},
		)
		if b.keep == "" {
			check(os.RemoveAll(own.dir))
		} else {
			fmt.Printf("  kept: cd %s && %s run plain.yaml --state state --http off\n", own.dir, gearbox)
		}
	}
}

// pickConfigs returns the configs that -configs names, or else all, with their defaults filled in.
func (b *bench) pickConfigs(messages int) []ordinaryConfig {
	var all []ordinaryConfig
	check(yaml.Unmarshal([]byte(strings.ReplaceAll(configsText, "MESSAGES", strconv.Itoa(messages))), &all))
	var names []string
	for i, config := range all {
		names = append(names, config.Name)
		all[i].Sections = object{
			"input":  object{"file": object{"paths": []string{"orders.jsonl"}}},
			"output": object{"file": object{"path": "out/orders"}},
			// By default the peer would listen on every interface.
			"http": object{"enabled": false},
		}
		maps.Copy(all[i].Sections, config.Sections)
	}
	if b.configNames == "" {
		return all
	}
	var picked []ordinaryConfig
	for name := range strings.SplitSeq(b.configNames, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			log.Panicf("there is no config %q, only %s", name, strings.Join(names, ", "))
		}
		picked = append(picked, all[i])
	}
	return picked
}

// asThreeGears gives the input and the output a gear each, and leaves the resources with the processors.
func (c ordinaryConfig) asThreeGears() object {
	middle := maps.Clone(c.Sections)
	for _, section := range []string{"input", "output", "http"} {
		delete(middle, section)
	}
	return threeGears(c.Sections, object{"type": "bento", "config": object{"bento": middle}})
}

// inDirectoryOf returns a bench whose files lie in a directory of the config's own.
func (b *bench) inDirectoryOf(config ordinaryConfig) *bench {
	own := *b
	if b.keep != "" {
		own.dir = must(filepath.Abs(b.keep))
	}
	own.dir = own.path(config.Name)
	check(os.MkdirAll(own.dir, 0o700))
	return &own
}

func (b *bench) writeYAML(name string, config object) (text string) {
	content := must(yaml.Marshal(config))
	b.write(name, content)
	return string(content)
}

func absoluteProgram(name string) string { return must(filepath.Abs(must(exec.LookPath(name)))) }

// fillOut times a whole process that runs in b.dir, and writes files in the directory out there.
func (b *bench) fillOut(config ordinaryConfig, argv ...string) func() trial {
	return func() trial {
		out := b.freshDir("out")
		check(os.Mkdir(out, 0o700))
		b.freshDir("state")
		printed := must(os.Create(b.path("log")))
		defer printed.Close()
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = b.dir, printed, printed
		start, cpu := time.Now(), cpuUsed()
		if err := cmd.Run(); err != nil {
			log.Panicf("%s, in %s: %v\n%.4000s", cmd, b.dir, err, must(os.ReadFile(printed.Name())))
		}
		return trial{wall: time.Since(start), cpu: cpuUsed() - cpu, output: config.digestOfFiles(out)}
	}
}

// digestOfFiles is the same for two directories whose files have the same names, and the same lines once sorted.
func (c ordinaryConfig) digestOfFiles(dir string) string {
	var digests []string
	for _, file := range must(os.ReadDir(dir)) {
		path := filepath.Join(dir, file.Name())
		if c.Packed {
			unpackLines(path)
		}
		digests = append(digests, file.Name()+": "+digestOfLines(path))
	}
	if digests == nil {
		log.Panicf("nothing was written to %s", dir)
	}
	return strings.Join(digests, "; ")
}

func unpackLines(path string) {
	var unpacked []byte
	unpacker := new(gzip.Reader)
	for line := range bytes.Lines(must(os.ReadFile(path))) {
		check(unpacker.Reset(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(line))))
		unpacked = append(append(unpacked, must(io.ReadAll(unpacker))...), '\n')
	}
	check(os.WriteFile(path, unpacked, 0o600))
}
