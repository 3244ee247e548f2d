package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// SQLPassword is that of the user gearbox, on PostgreSQL and on MariaDB.
const SQLPassword = "sql-pass-8c1f"

// Postgres is a PostgreSQL server. What it has committed outlives a kill.
type Postgres struct{ *Process }

// PostgresProgram is the path of the server, or its bare name if none is installed. Debian keeps it off $PATH.
func PostgresProgram() string { return findProgram("postgres", "/usr/lib/postgresql/*/bin") }

func findProgram(name, dirs string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	if paths, _ := filepath.Glob(filepath.Join(dirs, name)); len(paths) > 0 { // The pattern is well formed.
		return paths[len(paths)-1]
	}
	return name
}

// StartPostgres starts one with an empty database.
func StartPostgres() (*Postgres, error) {
	process, err := New()
	if err != nil {
		return nil, err
	}
	p := &Postgres{Process: process}
	err = p.install()
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Postgres) install() error {
	owner, err := unprivileged()
	if err != nil {
		return err
	}
	server, err := filepath.EvalSymlinks(PostgresProgram())
	if err != nil {
		return err
	}
	command := func(path string, args ...string) *exec.Cmd {
		cmd := exec.Command(path, append(args, "-D", filepath.Join(p.Dir, "data"))...)
		cmd.Dir, cmd.SysProcAttr = p.Dir, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	p.Command = func() *exec.Cmd {
		return command(server, "-h", "127.0.0.1", "-p", p.Port(), "-k", "", "-c", "dynamic_shared_memory_type=mmap",
			"-c", "log_min_error_statement=panic", "-c", "timezone=UTC")
	}
	p.Ready = func() error {
		_, err := p.Query("select 1")
		return err
	}
	passwordFile := filepath.Join(p.Dir, "password")
	err = os.WriteFile(passwordFile, []byte(SQLPassword), 0o644)
	if owner != nil {
		err = errors.Join(err, os.Chown(p.Dir, int(owner.Uid), int(owner.Gid)))
	}
	if err != nil {
		return err
	}
	said, err := command(filepath.Join(filepath.Dir(server), "initdb"),
		"-U", "gearbox", "--pwfile", passwordFile, "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, said)
	}
	return nil
}

// unprivileged returns the user nobody if this is root, as whom PostgreSQL will not run, and otherwise nil.
func unprivileged() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(nobody.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// Start returns once the server is ready. After a kill it refuses to start until the last one's backends have noticed, and exited.
func (p *Postgres) Start() error {
	for deadline := time.Now().Add(startTime); ; time.Sleep(50 * time.Millisecond) {
		err := p.Process.Start()
		if err == nil || !strings.Contains(err.Error(), "is still in use") || time.Now().After(deadline) {
			return err
		}
	}
}

// Close stops the server in a way that frees its shared memory, and removes its data.
func (p *Postgres) Close() {
	if p.cmd != nil {
		p.Signal(syscall.SIGQUIT)
		<-p.exited
	}
	p.Process.Close()
}

// Driver is the value of a config's field of that name.
func (*Postgres) Driver() string { return "postgres" }

// DSN is the value of a config's field of that name.
func (p *Postgres) DSN() string {
	return fmt.Sprintf("postgres://gearbox:%s@%s/postgres?sslmode=disable", SQLPassword, p.Address)
}

// Query runs statements on a connection of their own. It returns a line for each row, with | between the columns and NULL for none.
func (p *Postgres) Query(statements string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTime)
	defer cancel()
	conn, err := pgconn.Connect(ctx, p.DSN())
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, statements).ReadAll()
	var lines []string
	for _, result := range results {
		for _, row := range result.Rows {
			lines = append(lines, rowLine(row))
		}
	}
	return strings.Join(lines, "\n"), err
}

func rowLine(row [][]byte) string {
	texts := make([]string, len(row))
	for i, value := range row {
		texts[i] = string(value)
		if value == nil {
			texts[i] = "NULL"
		}
	}
	return strings.Join(texts, "|")
}
