// Command demo shows the campus example on a real API server, with processes in place of pods.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	namespace   = "campus"
	timeoutFlag = "--timeout=2m"

	student = `{"sub": "s1001", "role": "student"}`
	admin   = `{"sub": "a3001", "role": "admin"}`
)

func main() {
	// The demo must stop its child processes on any signal, including the SIGPIPE of a pipe into head.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	err := runDemo(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func runDemo(ctx context.Context, out io.Writer) error {
	d := &demo{ctx: ctx, out: out}
	return d.runWithCleanup(d.runSteps)
}

// demo is the state that the steps share.
type demo struct {
	harness
	site       *testenv.ControlPlane
	remitPath  string
	agentPath  string
	campusPath string
	sidecarURL string
	callCount  int
}

func (d *demo) runSteps() {
	for i, step := range []struct {
		title string
		run   func()
	}{
		{"Start kube-apiserver, etcd, the manager and the ledger", d.startControlPlane},
		{"Apply the campus example", d.applyCampus},
		{"Create the agent's pod, and run its sidecar", d.startAgent},
		{"A student asks the assistant", d.callAsStudent},
		{"The model loops, and meets a limit", d.exceedRateLimit},
		{"An admin's write waits for an approver", d.approveHeldCall},
		{"Take a permission away from the running agent", d.revokePermission},
		{"Every call is on record", d.showAuditRecords},
	} {
		fmt.Fprintf(d.out, "\n%d. %s\n\n", i+1, step.title)
		step.run()
	}
	fmt.Fprintln(d.out, "\nNext: docs/tutorial.md does this on a real cluster.")
}

func (d *demo) callAsStudent() {
	d.printIndented("tools offered: %s", d.runAgent(student, "list"))
	d.showToolCall(student, "get_enrollments", `{}`)
	d.showToolCall(student, "get_enrollments", `{"student_id": "s1002"}`)
	d.showToolCall(student, "cancel_enrollment", `{"student_id": "s1002", "course_id": "MA110"}`)
}

func (d *demo) exceedRateLimit() {
	for range 4 {
		d.showToolCall(student, "search_courses", `{"query": "data"}`)
	}
}

func (d *demo) approveHeldCall() {
	const cancel = `{"student_id": "s1002", "course_id": "MA110"}`
	d.showToolCall(admin, "cancel_enrollment", cancel)
	var approval string
	d.waitUntil("the ToolApproval", func() bool {
		approval = d.runKubectl("", "get", "toolapprovals", "-o", "name")
		return approval != ""
	})
	d.showKubectl("patch", approval, "--type=merge", "-p", `{"spec":{"decision":"Approved"}}`)
	d.runKubectl("", "wait", approval, "--for=condition=Ready", timeoutFlag)
	d.showToolCall(admin, "cancel_enrollment", cancel)
}

func (d *demo) revokePermission() {
	d.showKubectl("delete", "toolpermission", "read-own-enrollments")
	d.waitUntil("the revocation", func() bool {
		return !strings.Contains(d.runAgent(student, "list"), "get_enrollments")
	})
	d.showToolCall(student, "get_enrollments", `{}`)
}

func (d *demo) showAuditRecords() {
	// Reads and denials reach the ledger in batches, shortly after the call.
	var table string
	d.waitUntil("the audit records", func() bool {
		table = d.runProgram(nil, d.remitPath, "audit", "--kubeconfig", d.site.Kubeconfig, "--namespace", namespace,
			"--ledger-url", "https://"+d.site.Ledgers.Address, "--ledger-ca", d.site.LedgerCA)
		return strings.Count(table, "\n") >= d.callCount
	})
	d.printIndented("$ remit audit\n%s", table)
}

func (d *demo) showToolCall(user, tool, arguments string) {
	d.callCount++
	output := d.runAgent(user, "call", tool, arguments)
	d.printIndented("%s %s\n  %s", tool, arguments, strings.ReplaceAll(output, "\n", "\n  "))
}

func (d *demo) showKubectl(args ...string) {
	var shown []string
	for _, arg := range args {
		if strings.Contains(arg, `"`) {
			arg = "'" + arg + "'"
		}
		shown = append(shown, arg)
	}
	d.printIndented("$ kubectl %s\n%s", strings.Join(shown, " "), d.runKubectl("", args...))
}

func (d *demo) runKubectl(stdin string, args ...string) string {
	output, err := d.site.RunKubectl(stdin, append([]string{"--namespace", namespace}, args...)...)
	d.requireNoError(err)
	return strings.TrimSpace(output)
}

func (d *demo) runAgent(user string, args ...string) string {
	args = append([]string{"--server", "registrar", "--user", user}, args...)
	return d.runProgram([]string{"REMIT_URL=" + d.sidecarURL}, d.agentPath, args...)
}
