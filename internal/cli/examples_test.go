package cli

import (
	"path/filepath"
	"testing"
)

const examplesDirectory = "../../examples"

func TestExamplesLintAndPassTheirSuites(t *testing.T) {
	policies, err := filepath.Glob(examplesDirectory + "/*/policy.yaml")
	if err != nil || len(policies) == 0 {
		t.Fatalf("found %v, %v, expected at least one policy", policies, err)
	}
	caseCount := 0
	for _, policy := range policies {
		directory := filepath.Dir(policy)
		t.Run(filepath.Base(directory), func(t *testing.T) {
			runRemit(t, "", "lint", "--strict", directory).expect(t, ExitOK)
			caseCount += decodeStdout[testReport](t,
				runRemit(t, "", "test", "--fail-on-unreached", "-o", "json", directory).expect(t, ExitOK)).Passed
		})
	}
	if caseCount < 100 {
		t.Errorf("the examples have only %d cases, expected at least 100", caseCount)
	}
}
