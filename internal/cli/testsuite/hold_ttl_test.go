package testsuite

import (
	"testing"

	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestApprovalExpiresAfterTheRolesTTL(t *testing.T) {
	files := []manifest.File{{Name: "p.yaml", Data: []byte(notesManifest + "  confirmation: {ttl: 5m}\n")}}
	runner := NewRunner(testutil.Must(manifest.Parse(files, "team"))(t), "team")
	for delay, verdict := range map[string]string{"4m": "allow", "6m": "hold"} {
		result := runCase(t, runner, `steps: [{tool: erase, expect: hold}, {confirm: approve}, {wait: `+delay+`}, `+
			`{tool: erase, expect: `+verdict+`}]`)
		testutil.AssertEqual(t, "failures after "+delay, nil, result.Failures)
	}
}
