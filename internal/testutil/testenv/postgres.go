//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// nobodyID is the UID and GID that PostgreSQL runs as when the test runs as root, which PostgreSQL rejects.
const nobodyID = 65534

// Postgres is a real server on loopback, from the initdb and postgres on PATH. It trusts every user.
type Postgres struct {
	// Address is the server's HOST:PORT.
	Address string

	directory     string
	server        *exec.Cmd
	databaseCount atomic.Int64
}

// NewPostgres starts a server for TestMain to share and to Close.
func NewPostgres() (*Postgres, error) {
	directory, err := os.MkdirTemp("", "toolremit-postgres-")
	if err != nil {
		return nil, err
	}
	p := &Postgres{directory: directory}
	if err := p.initializeAndStart(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// StartPostgres starts a server that stops when the test ends.
func StartPostgres(t T) *Postgres {
	t.Helper()
	p, err := NewPostgres()
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, p.Close()) })
	return p
}

func (p *Postgres) initializeAndStart() error {
	if os.Geteuid() == 0 {
		if err := os.Chown(p.directory, nobodyID, nobodyID); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.Address = listener.Addr().String()
	initdb := p.newCommand("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C",
		"--no-sync")
	output, err := initdb.CombinedOutput()
	if err = errors.Join(err, listener.Close()); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return p.Start()
}

func (p *Postgres) newCommand(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Dir = p.directory
	if os.Geteuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	}
	return command
}

// Start starts the server again after Crash, and waits until it accepts queries.
func (p *Postgres) Start() error {
	log, err := os.Create(filepath.Join(p.directory, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	host, port, _ := net.SplitHostPort(p.Address)
	server := p.newCommand("postgres", "-D", "data", "-h", host, "-p", port, "-k", "", "-c", "shared_buffers=32MB")
	server.Stderr = log
	if err := server.Start(); err != nil {
		return err
	}
	p.server = server
	if err := pollUntil(func() error { return p.Exec("postgres", "SELECT 1") }); err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

// Crash stops the server with no checkpoint, so that it must recover when it starts.
func (p *Postgres) Crash() {
	if p.server != nil {
		_ = p.server.Process.Signal(syscall.SIGQUIT)
		_ = p.server.Wait()
		p.server = nil
	}
}

// Close stops the server and removes its files.
func (p *Postgres) Close() error {
	p.Crash()
	return os.RemoveAll(p.directory)
}

// URL returns the connection URL for database and user.
func (p *Postgres) URL(user, database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", user, p.Address, database)
}

// Exec runs statements in a database as the superuser.
func (p *Postgres) Exec(database, statements string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.URL("postgres", database))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statements)
	return errors.Join(err, conn.Close(ctx))
}

// CreateDatabase creates an empty database, and returns the superuser's URL for it.
func (p *Postgres) CreateDatabase(t T) string {
	t.Helper()
	name := fmt.Sprintf("test%d", p.databaseCount.Add(1))
	requireNoError(t, p.Exec("postgres", "CREATE DATABASE "+name))
	return p.URL("postgres", name)
}

// StartStandby restarts the server, and starts a copy of it in hot standby mode that stops when the test ends.
func (p *Postgres) StartStandby(t T) *Postgres {
	t.Helper()
	directory, err := os.MkdirTemp("", "toolremit-postgres-")
	requireNoError(t, err)
	standby := &Postgres{Address: FindFreeAddress(t), directory: directory}
	t.Cleanup(func() { requireNoError(t, standby.Close()) })
	// SIGINT is a clean shutdown, after which the copy is consistent and accepts connections.
	requireNoError(t, errors.Join(p.server.Process.Signal(syscall.SIGINT), p.server.Wait()))
	requireNoError(t, exec.Command("cp", "-pR", p.directory+"/.", directory).Run())
	signalPath := filepath.Join(directory, "data", "standby.signal")
	requireNoError(t, os.WriteFile(signalPath, nil, 0o644)) //nolint:gosec // Another user reads it.
	requireNoError(t, errors.Join(p.Start(), standby.Start()))
	return standby
}

// StartPgBouncer starts the pgbouncer on PATH in transaction mode, with poolSize server
// connections, until the test ends. It returns the URL that reaches a database through it.
func (p *Postgres) StartPgBouncer(t T, database string, poolSize int) string {
	t.Helper()
	bouncer := &Postgres{Address: FindFreeAddress(t)}
	serverHost, serverPort, _ := net.SplitHostPort(p.Address)
	host, port, _ := net.SplitHostPort(bouncer.Address)
	configuration := fmt.Appendf(nil, `[databases]
* = host=%s port=%s user=postgres
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
default_pool_size = %d
`, serverHost, serverPort, host, port, poolSize)
	path := filepath.Join(p.directory, "pgbouncer-"+port+".ini")
	requireNoError(t, os.WriteFile(path, configuration, 0o644)) //nolint:gosec // Another user reads it.
	command := p.newCommand("pgbouncer", path)
	requireNoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	WaitUntil(t, func() error { return bouncer.Exec(database, "SELECT 1") })
	return bouncer.URL("postgres", database)
}
