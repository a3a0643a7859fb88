//go:build integration

package checkapi_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/sidecartest"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestReadToolCredentialCannotWrite(t *testing.T) {
	example := filepath.Join(testenv.FindModuleRoot(), "examples", "dispatcher")
	readFile := func(name string) string {
		text, err := os.ReadFile(filepath.Join(example, name))
		testutil.RequireNoError(t, err)
		return string(text)
	}
	database := testenv.StartPostgres(t)
	testutil.RequireNoError(t, database.Exec("postgres", readFile("schema.sql")))
	credentials := readFile("credentials.yaml")
	for _, account := range []string{"reader", "writer"} {
		credentials = strings.Replace(credentials, "postgres://"+account+"@127.0.0.1:5432/postgres",
			database.URL(account, "postgres"), 1)
	}
	s := sidecartest.StartAs(t, policy.Agent{Namespace: "notes", ServiceAccount: "assistant"},
		readFile("policy.yaml")+"---\n"+credentials)
	dispatch := func(tool, sql, expected string) {
		t.Helper()
		python := exec.Command("python", filepath.Join(example, "dispatcher.py"))
		python.Env = append(os.Environ(), "REMIT_URL="+s.URL)
		python.Stdin = strings.NewReader(`{"tool": "` + tool + `", "arguments": {"sql": "` + sql + `"}}`)
		if out, err := python.CombinedOutput(); err != nil || !strings.Contains(string(out), expected) {
			t.Fatalf("%s: got %s (%v), expected %s", sql, out, err, expected)
		}
	}
	const insert = "insert into notes values ('second')"
	dispatch("query", insert, `"permission denied for table notes", "isError": true`)
	dispatch("execute", insert, `"isError": true`)
	dispatch("query", "select body from notes", `[["first"]]`)

	records := s.Records()
	s.Do("POST", "/v1/confirmations/"+records[2].Confirmation, `{"approve": true}`)
	dispatch("execute", insert, "INSERT 0 1")
	dispatch("query", "select body from notes", `[["first"], ["second"]]`)
}
