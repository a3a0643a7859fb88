//go:build integration

package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// allOptionsFlags are the Helm flags that enable every option of the chart.
var allOptionsFlags = []string{"--values", "testdata/everything.yaml"}

func tryCommand(program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return string(output), err
}

func runCommand(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := tryCommand(program, args...)
	testutil.RequireNoError(t, err)
	return output
}

func buildTemplateArgs(flags ...string) []string {
	return append([]string{
		"template", "toolremit", getRepositoryPath("charts/toolremit"), "--namespace", "toolremit-system",
	}, flags...)
}

// splitManifests returns each object's normalized YAML, keyed by Kind/name.
func splitManifests(t *testing.T, manifests string) map[string]string {
	t.Helper()
	objects := map[string]string{}
	for document := range strings.SplitSeq("\n"+manifests, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.UnmarshalStrict([]byte(document), &object.Object); err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		if object.Object != nil {
			normalized, _ := yaml.Marshal(object.Object)
			objects[object.GetKind()+"/"+object.GetName()] = string(normalized)
		}
	}
	return objects
}

func TestChartIsCleanAndDeterministic(t *testing.T) {
	for _, flags := range [][]string{nil, allOptionsFlags} {
		runCommand(t, "helm", append([]string{"lint", "--strict", getRepositoryPath("charts/toolremit")}, flags...)...)
		first := runCommand(t, "helm", buildTemplateArgs(flags...)...)
		if second := runCommand(t, "helm", buildTemplateArgs(flags...)...); first != second {
			t.Errorf("two renderings with %q differ", flags)
		}
		if strings.Contains(first, "\nkind: Secret\n") {
			t.Error("the chart renders a Secret")
		}
	}
}

func TestKustomizeInstallsWhatTheChartDoes(t *testing.T) {
	chart := splitManifests(t, runCommand(t, "helm", buildTemplateArgs()...))
	kustomized := splitManifests(t, runCommand(t, "kustomize", "build", getRepositoryPath("config/default")))
	delete(kustomized, "Namespace/toolremit-system")
	for name := range maps.Keys(chart) {
		if chart[name] != kustomized[name] {
			t.Errorf("%s in config/default is\n%v\nexpected, as in the chart,\n%v", name, kustomized[name], chart[name])
		}
	}
	if len(chart) != len(kustomized) {
		t.Errorf("the chart has %d objects, and config/default %d, expected equal counts", len(chart), len(kustomized))
	}
}

func TestChartRejectsInvalidValues(t *testing.T) {
	for setting, expectedCause := range map[string]string{
		"manager.replica=3":                             "replica",
		"image.pullPolicy=Sometimes":                    "pullPolicy",
		"ledger.replicas=2":                             "needs PostgreSQL",
		"ledger.retention=30 days":                      "retention",
		"ledger.storage.size=lots":                      "size",
		"kubernetesCredentials=true":                    "kubernetesCredentials",
		"image.registry=example.com/":                   "registry",
		"httpProxy.url=http://user:password@proxy.test": "httpProxy",
	} {
		_, err := tryCommand("helm", buildTemplateArgs("--set", setting)...)
		if err == nil || !strings.Contains(strings.SplitN(err.Error(), "\n", 2)[1], expectedCause) {
			t.Errorf("--set %s: got %v, expected an error that names %q", setting, err, expectedCause)
		}
	}
}

func TestOnlyNamedPeersMayScrapeMetrics(t *testing.T) {
	for _, flags := range [][]string{nil, {"--set-json", "networkPolicies.metricsFrom=[]"}} {
		for name, text := range splitManifests(t, runCommand(t, "helm", buildTemplateArgs(flags...)...)) {
			if !strings.HasPrefix(name, "NetworkPolicy/") {
				continue
			}
			var policy networkingv1.NetworkPolicy
			testutil.RequireNoError(t, yaml.UnmarshalStrict([]byte(text), &policy))
			for _, rule := range policy.Spec.Ingress {
				if rule.Ports[0].Port.StrVal == "metrics" && len(rule.From) == 0 {
					t.Errorf("with %q, %s allows every peer to reach the metrics port", flags, name)
				}
			}
		}
	}
}

func TestChartStaysInItsNamespace(t *testing.T) {
	rendered := runCommand(t, "helm", buildTemplateArgs(append(allOptionsFlags, "--namespace", "elsewhere")...)...)
	if strings.Contains(rendered, "toolremit-system") {
		t.Error("installed in another namespace, the chart still names toolremit-system")
	}
}

func TestProgramsAcceptChartFlags(t *testing.T) {
	objects := splitManifests(t, runCommand(t, "helm", buildTemplateArgs(allOptionsFlags...)...))
	for name, packagePath := range map[string]string{
		"toolremit-manager": "./cmd/manager",
		"toolremit-ledger":  "./cmd/remit-ledger",
	} {
		var deployment appsv1.Deployment
		testutil.RequireNoError(t, yaml.UnmarshalStrict([]byte(objects["Deployment/"+name]), &deployment))
		// A bad flag fails before --help is reached.
		container := deployment.Spec.Template.Spec.Containers[0]
		help := runCommand(t, testenv.BuildProgram(t, packagePath), append(container.Args, "--help")...)
		// Package outbound reads these.
		help += podconfig.EnvHTTPProxy + " " + podconfig.EnvNoProxy
		for _, variable := range container.Env {
			if !strings.Contains(help+strings.Join(container.Args, " "), variable.Name) {
				t.Errorf("nothing reads %s in %s", variable.Name, name)
			}
		}
	}
}

func TestChartOnRealAPIServer(t *testing.T) {
	cluster := testenv.StartCluster(t)
	runKubectl(t, cluster, "", "create", "namespace", "toolremit-system")
	runKubectl(t, cluster, "", "label", "namespace", "toolremit-system", "pod-security.kubernetes.io/warn=restricted")
	// apply applies the objects in a seeded order, and returns them as they are then stored.
	applyObjects := func(t *testing.T, objects map[string]string, seed uint64) string {
		sorted := slices.Sorted(maps.Values(objects))
		shuffled := slices.Clone(sorted)
		rand.New(rand.NewPCG(seed, 0)).Shuffle(len(shuffled), reflect.Swapper(shuffled))
		output := runKubectl(t, cluster, strings.Join(shuffled, "---\n"), "apply", "--server-side",
			"--force-conflicts", "--filename", "-")
		for line := range strings.Lines(output) {
			// The CNI installer needs the privileged level, as docs/pods.md states.
			if strings.Contains(line, "Warning") && !strings.Contains(line, `container "installer"`) {
				t.Errorf("output has %q, expected no warning", line)
			}
		}
		runKubectl(t, cluster, strings.Join(sorted, "---\n"), "diff", "--server-side", "--filename", "-")
		stored := runKubectl(t, cluster, strings.Join(sorted, "---\n"), "get", "--filename", "-", "-o", "yaml")
		// The API server rewrites a new PersistentVolumeClaim once, with no field changed.
		return regexp.MustCompile(`resourceVersion: .*`).ReplaceAllString(stored, "")
	}

	t.Run("applying twice in any order changes nothing", func(t *testing.T) {
		installCRDs(t, cluster, "github.com/cert-manager/cert-manager@v1.19.2", "deploy/crds/cert-manager.io_",
			"certificates", "issuers")
		installCRDs(t, cluster, "github.com/prometheus-operator/prometheus-operator@v0.88.0",
			"example/prometheus-operator-crd/monitoring.coreos.com_",
			"servicemonitors", "podmonitors", "prometheusrules")
		ownIssuer := slices.Concat(allOptionsFlags, []string{
			"--set", "certManager.issuerRef.name=company,certManager.issuerRef.kind=ClusterIssuer",
		})
		for _, flags := range [][]string{allOptionsFlags, ownIssuer, nil} {
			objects := splitManifests(t, runCommand(t, "helm", buildTemplateArgs(flags...)...))
			if applyObjects(t, objects, 1) != applyObjects(t, objects, 2) {
				t.Errorf("with %q, the second apply changed an object", flags)
			}
		}
	})

	t.Run("an agent pod is denied after the webhooks are deleted", func(t *testing.T) {
		runKubectl(t, cluster, "", "delete", "mutatingwebhookconfiguration/toolremit",
			"validatingwebhookconfiguration/toolremit")
		create := []string{"run", "trial", "--image", "localhost/agent", "--dry-run=server"}
		testenv.WaitUntil(t, func() error {
			output, _ := cluster.RunKubectl("", append(create, "--labels", "toolremit.dev/agent=true")...)
			if !strings.Contains(output, "Toolremit is not installed") {
				return errors.New(output)
			}
			return nil
		})
		runKubectl(t, cluster, "", create...)
	})

	t.Run("each role has only its own permission", func(t *testing.T) {
		permissionByRole := map[string]string{
			"policy-author": "create toolpermissions.toolremit.dev",
			"role-binder":   "use toolpermissions.toolremit.dev",
			"approver":      "approve toolapprovals.toolremit.dev",
			"auditor":       "create serviceaccounts/token",
			"viewer":        "",
		}
		for role := range permissionByRole {
			runKubectl(t, cluster, "", "create", "rolebinding", role, "--clusterrole", "toolremit-"+role,
				"--user", role)
		}
		for role, ownPermission := range permissionByRole {
			for _, permission := range permissionByRole {
				if permission != "" && isAllowed(t, cluster, role, permission) != (permission == ownPermission) {
					t.Errorf("role %s, permission %q: expected allowed=%t", role, permission,
						permission == ownPermission)
				}
			}
		}
		aggregated := runKubectl(t, cluster, "", "get", "clusterroles",
			"--selector", "app.kubernetes.io/name=toolremit", "--show-labels")
		if strings.Count(aggregated, "aggregate-to") != 1 {
			t.Errorf("only the viewer may be aggregated:\n%s", aggregated)
		}
	})
}

// installCRDs installs another project's CRDs from its Go module, so that the API server validates the chart's
// objects against their schemas.
func installCRDs(t *testing.T, cluster *testenv.Cluster, module, prefix string, resources ...string) {
	t.Helper()
	var downloaded struct{ Dir string }
	// Run outside this module, whose go.sum must not change.
	output := runCommand(t, "go", "-C", t.TempDir(), "mod", "download", "-json", module)
	testutil.RequireNoError(t, json.Unmarshal([]byte(output), &downloaded))
	for _, resource := range resources {
		file := filepath.Join(downloaded.Dir, prefix+resource+".yaml")
		runKubectl(t, cluster, "", "create", "--filename", file)
		// kubectl wait fails immediately on a new CRD, whose conditions are null.
		testenv.WaitUntil(t, func() error {
			_, err := cluster.RunKubectl("", "wait", "--for=condition=Established", "--filename", file)
			return err
		})
	}
}

// isAllowed reports whether user has permission, given as "VERB RESOURCE", in the default namespace.
func isAllowed(t *testing.T, cluster *testenv.Cluster, user, permission string) bool {
	verb, resource, _ := strings.Cut(permission, " ")
	resource, subresource, _ := strings.Cut(resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	review := fmt.Sprintf(`
apiVersion: authorization.k8s.io/v1
kind: SubjectAccessReview
spec:
  user: %s
  resourceAttributes: {namespace: default, verb: %s, group: %q, resource: %s, subresource: %q, name: toolremit-auditor}
`, user, verb, group, resource, subresource)
	return runKubectl(t, cluster, review, "create", "--filename", "-", "-o", "jsonpath={.status.allowed}") == "true"
}

func TestOverlayOverridesEveryImage(t *testing.T) {
	overlay := t.TempDir()
	testutil.RequireNoError(t, os.CopyFS(filepath.Join(overlay, "config"), os.DirFS(getRepositoryPath("config"))))
	documented := regexp.MustCompile("(?s)\nimages:\n.*?\n```").FindString(readRepositoryFile(t, "docs/install.md"))
	kustomization := "resources: [config/default]" + strings.TrimSuffix(documented, "```")
	path := filepath.Join(overlay, "kustomization.yaml")
	testutil.RequireNoError(t, os.WriteFile(path, []byte(kustomization), 0o600))
	built := runCommand(t, "kustomize", "build", overlay)
	if strings.Contains(built, "localhost/") ||
		!strings.Contains(built, "registry.example.com/toolremit/remit-proxy:v1") {
		t.Error("the overlay in docs/install.md does not override every image")
	}
}
