package manager_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// The tests share one installation. Those that disrupt it are not parallel, so they run alone,
// and leave it with two ready replicas.
var (
	installation *testenv.Installation
	replicas     [2]*testenv.Manager
	// replicasDuringRestart are the replicas that were running while the API server restarted. It forbids every
	// request until it has loaded RBAC.
	replicasDuringRestart [2]*testenv.Manager
)

var managerFlags = []string{"--kubernetes-credentials", "--heartbeat-interval=1s", "--log-level=debug"}

// crmAudiences gives every namespace issued tokens for crmURL.
const crmAudiences = `tokenAudiences: ["https://crm.example.com"]`

// secretMarker is in every value that must never be logged.
const secretMarker = "s3cr3t"

func TestMain(m *testing.M) {
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	// The tests mostly wait, so many can run at once on few cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		return 0, err
	}
	cluster, err := testenv.NewCluster()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if installation, err = cluster.Install(); err != nil {
		return 0, err
	}
	defer installation.Close()
	if err := grantKubernetesCredentials(); err != nil {
		return 0, err
	}
	// Both start at once, and so race to create the CA and the keys.
	for i := range replicas {
		if replicas[i], err = installation.LaunchManager(managerFlags...); err != nil {
			return 0, err
		}
	}
	if err := errors.Join(
		replicas[0].JoinService(), replicas[1].JoinService(), installation.WaitForWebhooks(),
	); err != nil {
		return 0, err
	}
	if _, err := installation.TryApply("", "", formatObject("ToolGuardrail", "audiences", crmAudiences)); err != nil {
		return 0, err
	}
	code = m.Run()
	for _, manager := range installation.Managers() {
		log := manager.ReadLog()
		if leak := regexp.MustCompile(secretMarker + `|eyJhbGci|PRIVATE KEY|panic`).FindString(log); leak != "" {
			err = errors.Join(err, fmt.Errorf("a manager's log holds %q", leak))
		}
		if strings.Contains(log, "is forbidden: User") && !slices.Contains(replicasDuringRestart[:], manager) {
			err = errors.Join(err, errors.New("a manager lacks a right"))
		}
		if code != 0 || err != nil {
			fmt.Fprintf(os.Stderr, "--- the manager at %s:\n", manager.Feed)
			for line := range strings.Lines(log) {
				if !regexp.MustCompile(`"level":"DEBUG|"msg":"(Registering|Starting|Serving)`).MatchString(line) {
					fmt.Fprint(os.Stderr, line)
				}
			}
		}
	}
	return code, err
}

// grantKubernetesCredentials gives the manager the rules that the chart's value does.
func grantKubernetesCredentials() error {
	template, err := os.ReadFile(filepath.Join(testenv.FindModuleRoot(), "charts/toolremit/templates/rbac.yaml"))
	if err != nil {
		return err
	}
	rules := regexp.MustCompile(`(?s)name: toolremit-kubernetes-credentials.*?(rules:.*?)---`).FindSubmatch(template)
	if rules == nil {
		return errors.New("the chart has no ClusterRole toolremit-kubernetes-credentials")
	}
	_, err = installation.TryApply("", "", `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: toolremit-kubernetes-credentials}
`+string(rules[1])+`---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: toolremit-kubernetes-credentials}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toolremit-kubernetes-credentials}
subjects: [{kind: ServiceAccount, name: toolremit-manager, namespace: toolremit-system}]`)
	return err
}
