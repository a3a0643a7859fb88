package ledger

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/ledgerapi"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestOnlyTheAuditorRoleReadsTheAuditTrail(t *testing.T) {
	cluster := testenv.StartCluster(t)
	namespace := cluster.CreateNamespace(t)
	runKubectl := func(args ...string) string {
		t.Helper()
		output, err := cluster.RunKubectl("", args...)
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(output)
	}
	runKubectl("create", "namespace", testenv.SystemNamespace)
	runKubectl("apply", "--filename", filepath.Join(testenv.FindModuleRoot(), "config/rbac/user_roles.yaml"))
	callers := newAuthenticator(cluster.Client, testenv.SystemNamespace)
	callers.ensureAuditor(t.Context(), store.Tenant{Namespace: namespace})
	runKubectl("-n", namespace, "create", "serviceaccount", "ordinary")
	// No controller aggregates roles here, so the user admin gets the built-in role's component roles.
	for _, role := range []string{
		"system:aggregate-to-admin", "system:aggregate-to-edit", "system:aggregate-to-view", "toolremit-viewer",
	} {
		runKubectl("-n", namespace, "create", "rolebinding", role, "--clusterrole", role, "--user", "admin")
	}
	runKubectl("-n", namespace, "create", "rolebinding", "auditors", "--clusterrole", "toolremit-auditor", "--user",
		"auditor")
	requestToken := func(user, account string, flags ...string) (string, error) {
		args := []string{
			"-n", namespace, "--as", user, "create", "token", account, "--audience", ledgerapi.AuditAudience,
		}
		token, err := cluster.RunKubectl("", append(args, flags...)...)
		return strings.TrimSpace(token), err
	}

	testenv.WaitUntil(t, func() error {
		_, err := requestToken("admin", ledgerapi.AuditorServiceAccount)
		if !strings.Contains(fmt.Sprint(err), "Bind the ClusterRole toolremit-auditor") {
			return fmt.Errorf("admin requested the auditor's token, and got the error: %w", err)
		}
		return nil
	})
	for _, args := range [][]string{
		{"get", "toolapprovals"},
		{"create", "rolebinding", "escalation", "--clusterrole", "toolremit-auditor", "--user", "admin"},
	} {
		_, err := cluster.RunKubectl("", append(args, "-n", namespace, "--as", "admin")...)
		if !strings.Contains(fmt.Sprint(err), "forbidden") {
			t.Errorf("admin ran %q: got error %v, expected forbidden", args, err)
		}
	}

	for _, c := range []struct {
		user, account, duration string
		expectedErr             error
	}{
		{"auditor", ledgerapi.AuditorServiceAccount, "10m", nil},
		{"auditor", ledgerapi.AuditorServiceAccount, "1h", nil},
		{"auditor", ledgerapi.AuditorServiceAccount, "24h", errTokenLifetime},
		{"admin", "ordinary", "10m", errNoAuditor},
	} {
		token, err := requestToken(c.user, c.account, "--duration", c.duration)
		if err != nil {
			t.Fatal(err)
		}
		tenant, err := callers.authenticateReader(t.Context(), token)
		if !errors.Is(err, c.expectedErr) || err == nil && tenant.Namespace != namespace {
			t.Errorf("%+v: got tenant %v and error %v, expected expectedErr or the test's namespace", c, tenant, err)
		}
	}
}
