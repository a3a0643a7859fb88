package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestDemoPrintsEachStepAndCleansUp(t *testing.T) {
	tempDirectory := t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	var output strings.Builder
	if err := runDemo(t.Context(), &output); err != nil {
		t.Fatalf("%v\nafter:\n%s", err, &output)
	}

	rest := output.String()
	for _, line := range []string{
		`read-own-enrollments +registrar +1 +True`,
		`added the container remit-proxy`,
		`REMIT_URL=http://127.0.0.1:7364`,
		`tools offered: get_enrollments search_courses\n`,
		`allowed: .*"student_id":"s1001"`,
		`refused \(ResourceNotAllowed\): .*students may only read their own enrollments`,
		`refused \(ToolNotAllowed\)`,
		`allowed: .*Databases`, `allowed: .*Databases`, `allowed: .*Databases`,
		`refused \(RateLimited\)`,
		`refused \(ConfirmationRequired\)`,
		`toolapproval\S+ patched`,
		`allowed: \{"cancelled"`,
		`"read-own-enrollments" deleted`,
		`refused \(ToolNotAllowed\)`,
		`remit audit`,
		`s1001 .*get_enrollments .*allow`,
		`s1001 .*search_courses .*RateLimited`,
		`a3001 .*cancel_enrollment .*hold`,
		`a3001 .*cancel_enrollment .*allow`,
		`s1001 .*get_enrollments .*ToolNotAllowed`,
	} {
		found := regexp.MustCompile(line).FindStringIndex(rest)
		if found == nil {
			t.Fatalf("expected %s next, in:\n%s", line, rest)
		}
		rest = rest[found[1]:]
	}
	if strings.Contains(output.String(), "example-registrar") {
		t.Error("the output contains the registrar token, expected no credential")
	}
	if leftovers, _ := os.ReadDir(tempDirectory); len(leftovers) > 0 {
		t.Errorf("the demo left %v, expected no files", leftovers)
	}
}
