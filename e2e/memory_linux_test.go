package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// sharing makes all of the file "shared" resident, says so, and waits.
var sharing = program("sharing", func() {
	file, _ := os.Open("shared")
	info, _ := file.Stat()
	pages, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	fmt.Println("mapped", bytes.Count(pages, []byte("x")), err)
	time.Sleep(time.Hour)
})

func TestSharedPagesCountOnce(t *testing.T) {
	const size = 64 << 20
	four := strings.Repeat(sharing+" & ", 4) + "wait"
	sideBySide(t, []string{"supervise.memory", "--memory"}, func(r *rig, setting string) {
		r.write("shared", strings.Repeat("x", size))
		limit, flags := "memory: 200MiB", []string(nil)
		if setting == "--memory" {
			limit, flags = "", []string{"--memory", "320MiB"}
		}
		run := r.scenario(wired(stdinSource+moodyGear("main", "exec", strings.Trim("attempts: 1, "+limit, ", "))+
			programGear("left", "exec", limit, "sh", "-c", four)+programGear("right", "exec", limit, "sh", "-c", four)+stdoutSink,
			"source.out > main.in", "main.out > print.in", "left.out > print.in", "right.out > print.in"), flags...)
		stdin := run.openStdin()
		run.start().awaitStdout(strings.Repeat(fmt.Sprintln("mapped", size, nil), 8))
		for _, gear := range r.status(0).Gears {
			if (gear.Name == "left" || gear.Name == "right") && (gear.MemoryBytes < size/2 || gear.MemoryBytes > 2*size) {
				r.t.Errorf("gear %s, with half of a file of 64 MiB, has %d MiB", gear.Name, gear.MemoryBytes>>20)
			}
		}
		// This death shows that the limit has been checked since.
		send(r.t, stdin, "hog\n")
		r.awaitDeath("main", setting)
		r.wantNoDeaths("source", "left", "right", "print")
	})
}
