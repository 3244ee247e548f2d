package servers

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// MariaDB is a server for the mysql driver. What it has committed outlives a kill.
type MariaDB struct{ *Process }

// MariaDBProgram is the path of the server, or its bare name if none is installed.
func MariaDBProgram() string { return findProgram("mariadbd", "/usr/sbin") }

// StartMariaDB starts one with an empty database.
func StartMariaDB() (*MariaDB, error) {
	process, err := New()
	if err != nil {
		return nil, err
	}
	m := &MariaDB{Process: process}
	err = m.install()
	if err == nil {
		err = m.Start()
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *MariaDB) install() error {
	// Two servers that share a directory for temporary files remove each other's.
	flags := []string{"--no-defaults", "--datadir=" + filepath.Join(m.Dir, "data"), "--tmpdir=" + m.Dir, "--innodb-log-file-size=32M"}
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	setup := filepath.Join(m.Dir, "setup.sql")
	m.Command = func() *exec.Cmd {
		return exec.Command(MariaDBProgram(), slices.Concat(flags, []string{"--bind-address=127.0.0.1", "--port=" + m.Port(), "--socket=",
			"--skip-name-resolve", "--character-set-server=utf8mb4", "--default-time-zone=+00:00", "--init-file=" + setup})...)
	}
	m.Ready = func() error {
		_, err := m.Query("select 1")
		return err
	}
	err := os.WriteFile(setup, fmt.Appendf(nil, "create database if not exists gearbox;\n"+
		"grant all on *.* to gearbox@'127.0.0.1' identified by '%s';\n", SQLPassword), 0o600)
	if err != nil {
		return err
	}
	said, err := exec.Command("mariadb-install-db", slices.Concat(flags, []string{"--skip-test-db", "--skip-name-resolve"})...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mariadb-install-db: %w\n%s", err, said)
	}
	return nil
}

// Driver is the value of a config's field of that name.
func (*MariaDB) Driver() string { return "mysql" }

// DSN is the value of a config's field of that name.
func (m *MariaDB) DSN() string {
	return fmt.Sprintf("gearbox:%s@tcp(%s)/gearbox", SQLPassword, m.Address)
}

// Query runs statements on a connection of their own. It returns a line for each row, with | between the columns and NULL for none.
func (m *MariaDB) Query(statements string) (string, error) {
	config, err := mysql.ParseDSN(m.DSN())
	if err != nil {
		return "", err
	}
	config.MultiStatements, config.Logger = true, new(mysql.NopLogger)
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return "", err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	rows, err := db.Query(statements)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var lines []string
	for more := true; more; more = rows.NextResultSet() {
		names, _ := rows.Columns() // Err has it too.
		row, into := make([][]byte, len(names)), make([]any, len(names))
		for i := range row {
			into[i] = &row[i]
		}
		for rows.Next() {
			if err := rows.Scan(into...); err != nil {
				return "", err
			}
			lines = append(lines, rowLine(row))
		}
	}
	return strings.Join(lines, "\n"), rows.Err()
}
