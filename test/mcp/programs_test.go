//go:build integration

package mcp_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const conformanceServerPackage = "github.com/modelcontextprotocol/go-sdk/conformance/everything-server"

// startServer starts the server that command returns for a loopback port, and returns its endpoint.
func startServer(t *testing.T, command func(port string) *exec.Cmd) string {
	t.Helper()
	address := testenv.FindFreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	server := command(port)
	server.Stderr = t.Output()
	testutil.RequireNoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	testenv.WaitUntil(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return "http://" + address + "/mcp"
}

// startConformanceServer starts the conformance server of the official Go SDK.
func startConformanceServer(t *testing.T, program string, modern bool) string {
	return startServer(t, func(port string) *exec.Cmd {
		return exec.Command(program, "-http=127.0.0.1:"+port, fmt.Sprintf("-stateless=%t", modern))
	})
}

// runProgram returns a program's standard output, and on failure an error that includes all its output.
func runProgram(t *testing.T, command ...string) (string, error) {
	t.Helper()
	if _, err := os.Stat("node_modules"); err != nil {
		t.Fatalf("%v: run npm ci in test/mcp, as make test-integration does", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	program := exec.CommandContext(ctx, command[0], command[1:]...)
	program.Stderr = &stderr
	out, err := program.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", command, err, out, &stderr)
	}
	return string(out), err
}
