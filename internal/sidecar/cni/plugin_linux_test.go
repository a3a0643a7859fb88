//go:build integration

package cni_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/google/nftables"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestPluginLocksOnlyAnAnnotatedPod(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("making a network namespace needs root")
	}
	for annotations, expectedCount := range map[string]int{`{}`: 0, `{"toolremit.dev/lock":"12345:23456"}`: 2} {
		sandbox := exec.CommandContext(t.Context(), "sleep", "600")
		sandbox.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		testutil.RequireNoError(t, sandbox.Start())
		t.Cleanup(func() { _ = sandbox.Wait() })
		namespacePath := fmt.Sprintf("/proc/%d/ns/net", sandbox.Process.Pid)
		for range 2 {
			exitCode, output := runPlugin("ADD", namespacePath, formatRequest(annotations))
			testutil.AssertEqual(t, "exit code", 0, exitCode)
			testutil.AssertEqual(t, "output", previousResult, output)
		}
		namespace := testutil.Must(os.Open(namespacePath))(t)
		conn := testutil.Must(nftables.New(nftables.WithNetNSFd(int(namespace.Fd()))))(t)
		chains := testutil.Must(conn.ListChains())(t)
		testutil.RequireNoError(t, namespace.Close())
		testutil.AssertEqual(t, "chain count with "+annotations, expectedCount, len(chains))
	}
}
