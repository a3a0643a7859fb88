//go:build integration

package install

import (
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// The values are those of docs/operations.md. The test simulates the kubelet.
func TestChartLedgerReplicasSharePostgreSQLDatabase(t *testing.T) {
	objects := splitManifests(t, runCommand(t, "helm",
		buildTemplateArgs("--set", "ledger.replicas=2,ledger.postgres.urlSecret.name=ledger-database")...))
	var deployment appsv1.Deployment
	testutil.RequireNoError(t, yaml.UnmarshalStrict([]byte(objects["Deployment/toolremit-ledger"]), &deployment))
	pod := deployment.Spec.Template.Spec
	if len(pod.Volumes) > 0 || objects["PersistentVolumeClaim/toolremit-ledger"] != "" {
		t.Error("the ledger still has a volume")
	}
	if deployment.Spec.Strategy.Type != appsv1.RollingUpdateDeploymentStrategyType ||
		objects["PodDisruptionBudget/toolremit-ledger"] == "" {
		t.Error("an upgrade or a drain could stop both replicas")
	}

	postgres := testenv.StartPostgres(t)
	site := testenv.StartControlPlane(t)
	url := postgres.CreateDatabase(t)
	runKubectl(t, site.Cluster, "", "create", "secret", "generic", "ledger-database",
		"--namespace", testenv.SystemNamespace, "--from-literal", "url="+url)
	i := slices.IndexFunc(pod.Containers[0].Env, func(variable corev1.EnvVar) bool {
		return variable.Name == "REMIT_POSTGRES_URL"
	})
	if i < 0 {
		t.Fatal("the ledger is not given the database's URL")
	}
	secretKeyRef := pod.Containers[0].Env[i].ValueFrom.SecretKeyRef
	secretURL := runKubectl(t, site.Cluster, "", "get", "secret", secretKeyRef.Name,
		"--namespace", testenv.SystemNamespace, "-o", "go-template={{.data."+secretKeyRef.Key+" | base64decode}}")
	joinedArgs := strings.Join(pod.Containers[0].Args, " ")
	args := strings.Fields(strings.ReplaceAll(joinedArgs, "$(POD_NAMESPACE)", testenv.SystemNamespace))
	for range *deployment.Spec.Replicas {
		site.StartLedger(t, secretURL, args...)
	}
	if err := postgres.Exec(path.Base(strings.Split(url, "?")[0]), "SELECT FROM records"); err != nil {
		t.Errorf("the ledgers are ready, but do not use the configured database: %v", err)
	}
}
