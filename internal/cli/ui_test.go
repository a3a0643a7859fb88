package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"toolremit.dev/toolremit/internal/testutil"
)

func TestUIRejectsBadInputAtStartup(t *testing.T) {
	fixture := newTrailFixture(t)
	fixture.runRemit("ui", "--listen", ":0").expect(t, ExitError, "give a loopback address")
	fixture.runRemit("ui", "-f", writeTempFile(t, "empty.yaml", "")).expect(t, ExitError, "found no ToolServer")
	runRemit(t, "", "ui", "--state", filepath.Join(fixture.dir, "typo")).expect(t, ExitError, "typo has no ledger")
}

func TestUIKeepsPolicyFromStandardInput(t *testing.T) {
	const role = "{apiVersion: toolremit.dev/v1alpha1, kind: AgentRole, metadata: {name: support}, spec: " +
		"{serviceAccounts: [bot], permissions: [leads]}}"
	a := app{In: strings.NewReader("---\n" + role), kube: genericclioptions.NewConfigFlags(true)}
	read := testutil.Must(a.newMatrixReader(t.Context(), &matrixFlags{paths: &[]string{"-"}, all: new(false)}))(t)
	if m, _, err := read(t.Context()); err != nil || len(m.Subjects) != 1 {
		t.Fatalf("actual %+v and error %v, expected 1 subject", m, err)
	}
}
