package manager_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func TestAdmissionRejectsInvalidSpecs(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, crmServer)
	formatRule := func(extraFields string) string {
		return formatObject(
			"ToolPermission", "x", "server: crm, rules: [{tools: [get_lead], actions: [read], "+extraFields+"}]",
		)
	}
	for field, manifest := range map[string]string{
		"spec.rules[0].when":      formatRule(`when: "args.days >"`),
		"spec.rules[0].arguments": formatRule(`arguments: {days: {schema: {type: 5}}}`),
		"spec.rules[0].redact":    formatRule(`redact: {patterns: ["("]}`),
		"spec.tools[0].inputSchema": formatObject(
			"ToolServer", "x", "protocol: Local, tools: [{name: a, inputSchema: {type: 5}}]",
		),
		"spec.user.when": formatObject(
			"AgentRole", "x", `serviceAccounts: [bot], user: {trustHeader: true, when: "usr.role == 'staff'"}`,
		),
		"spec.origins": formatGuardrail("unparsed", `origins: ["api.example.com"]`),
	} {
		_, err := installation.TryApply("", tenant.name, manifest)
		assertErrorContains(t, err, "is invalid", field)
	}
}

func TestDryRunWithUnresolvedReferencesOnlyWarns(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "")
	for _, replica := range replicas {
		waitForHeartbeats(t, replica, 2)
	}
	warnings, err := installation.TryApply("", tenant.name, supportRole+readPermission+crmServer, client.DryRunAll)
	testutil.RequireNoError(t, err)
	if len(warnings) != 2 || !strings.Contains(warnings[0], `"read" does not exist`) ||
		!strings.Contains(warnings[1], `"crm" does not exist`) {
		t.Errorf("got the warnings %q, expected that read and crm do not exist", warnings)
	}

	tenant.apply(crmServer)
	testenv.WaitUntil(t, func() error {
		warnings, err := installation.TryApply(
			"", tenant.name,
			strings.Replace(
				formatPermission("x", "credential: {secret: {name: key, key: token}}"), "get_lead", "get_laed", 1,
			),
			client.DryRunAll,
		)
		all := strings.Join(warnings, "\n")
		if err != nil || !strings.Contains(all, `did you mean "get_lead"`) ||
			!strings.Contains(all, `no Secret "key"`) {
			return fmt.Errorf("got %q and %w", warnings, err)
		}
		return nil
	})
}

func TestWarningsAreServedOnlyAtSecretPath(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, crmServer)
	misspelt := strings.Replace(readPermission, "get_lead", "get_laed", 1)
	manifest, err := yaml.YAMLToJSON([]byte(misspelt))
	testutil.RequireNoError(t, err)
	review := fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"request": {"uid": "1", "operation": "CREATE", "kind": {"kind": "ToolPermission"},
		"namespace": %q, "object": %s}}`,
		tenant.name, manifest)
	transport := &http.Transport{TLSClientConfig: tenant.startSidecar().TLSConfig(), DisableKeepAlives: true}
	sendReview := func(path string) string {
		response, err := (&http.Client{Transport: transport}).Post(
			"https://"+replicas[0].Webhooks+path, "application/json", strings.NewReader(review),
		)
		testutil.RequireNoError(t, err)
		defer response.Body.Close()
		responseBody, err := io.ReadAll(response.Body)
		testutil.RequireNoError(t, err)
		return string(responseBody)
	}

	secretPath := readWarningsPath(t)
	// A cluster reaches the manager by its Service, for whose paths the API server has stricter rules.
	_, err = installation.TryApply("", "", `{apiVersion: admissionregistration.k8s.io/v1,
		kind: ValidatingWebhookConfiguration, metadata: {name: trial}, webhooks: [
		{name: trial.toolremit.dev, sideEffects: None, admissionReviewVersions: [v1],
		clientConfig: {service: {namespace: a, name: b, path: `+secretPath+`}}}]}`,
		client.DryRunAll)
	testutil.RequireNoError(t, err)
	testenv.WaitUntil(t, func() error {
		if responseBody := sendReview(secretPath); !strings.Contains(responseBody, "get_lead") {
			return fmt.Errorf("the secret path gives %s", responseBody)
		}
		return nil
	})
	for path, expected := range map[string]string{
		"/validate-policy": `"allowed":true`, "/warn-policy/": "404", "/warn-policy/guess": "404",
	} {
		responseBody := sendReview(path)
		if strings.Contains(responseBody, "get_lead") || !strings.Contains(responseBody, expected) {
			t.Errorf("%s returned %s, expected %q and no get_lead", path, responseBody, expected)
		}
	}
	metrics, err := testenv.GetBody("http://" + replicas[0].Metrics + "/metrics")
	testutil.RequireNoError(t, err)
	if strings.Contains(metrics+replicas[0].ReadLog(), secretPath) {
		t.Error("the metrics or the log show the secret path")
	}
}

func readWarningsPath(t *testing.T) string {
	t.Helper()
	address, err := url.Parse(runKubectl(
		t, "get", "validatingwebhookconfiguration/toolremit", "-o",
		`jsonpath={.webhooks[?(@.name=="warn-policy.toolremit.dev")].clientConfig.url}`,
	))
	testutil.RequireNoError(t, err)
	return address.Path
}

func TestDeletingRoleRequiresUseVerb(t *testing.T) {
	t.Parallel()
	const limits = ", limits: [{calls: 5, window: 1m}]"
	tenant := newTenant(
		t,
		basePolicy+formatObject("AgentRole", "limited", "serviceAccounts: [bot], permissions: [read]"+limits)+
			formatObject("AgentRole", "cap", "serviceAccounts: [bot]"+limits),
	)
	const useRule = "apiGroups: [toolremit.dev], resources: [toolpermissions], verbs: [use]"
	unprivilegedUser := tenant.createAdmin("user-1", "")
	readUser := tenant.createAdmin("user-2", "{"+useRule+", resourceNames: [read]}")
	unrestrictedUser := tenant.createAdmin("user-3", "{"+useRule+"}")
	for role, firstAllowedUser := range map[string]string{
		"support": readUser, "limited": readUser, "cap": unrestrictedUser,
	} {
		expectAllowed := false
		for _, user := range []string{
			unprivilegedUser, readUser, unrestrictedUser, "system:serviceaccount:kube-system:namespace-controller",
			"system:serviceaccount:kube-system:generic-garbage-collector",
		} {
			expectAllowed = expectAllowed || user == firstAllowedUser
			_, err := installation.RunKubectl(
				"", "delete", "agentrole", role, "-n", tenant.name, "--dry-run=server", "--as", user,
			)
			if expectAllowed != (err == nil) ||
				err != nil && !strings.Contains(err.Error(), "lifts its restrictions") {
				t.Errorf("deleting %s as %s: got %v, expected allowed to be %t", role, user, err, expectAllowed)
			}
		}
	}
}

func TestManagerDoesNotMutateSpecs(t *testing.T) {
	t.Parallel()
	manifests := map[[2]string]string{
		{"ToolServer", "crm"}:      crmServer,
		{"ToolPermission", "read"}: readPermission,
		{"AgentRole", "limited"}: formatObject(
			"AgentRole", "limited", "serviceAccounts: [bot], permissions: [read], limits: [{calls: 5, window: 1m}]",
		),
	}
	tenant := newTenant(t, "")
	for _, manifest := range manifests {
		tenant.apply(manifest)
	}
	for key, manifest := range manifests {
		tenant.waitForReadyReason(key[0], key[1], v1alpha1.ReasonAccepted, "")
		tenant.apply(manifest)
		var source map[string]any
		testutil.RequireNoError(t, yaml.Unmarshal([]byte(manifest), &source))
		live := tenant.newObjectReference(key[0], key[1])
		testutil.RequireNoError(t, installation.Client.Get(t.Context(), tenant.newObjectKey(key[1]), live))
		expected, _ := yaml.Marshal(source["spec"])
		actual, _ := yaml.Marshal(live.Object["spec"])
		if !reflect.DeepEqual(actual, expected) || live.GetGeneration() != 1 || len(live.GetFinalizers()) > 0 {
			t.Errorf("%v is now %v, expected %v, generation 1 and no finalizers", key, live, expected)
		}
	}
}

// createAdmin grants user permission to write policy in the namespace, and the RBAC rules in rules. It returns user.
func (tenant tenantFixture) createAdmin(user, rules string) string {
	tenant.Helper()
	tenant.apply(fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: %[1]s}
rules: [{apiGroups: [toolremit.dev], resources: ["*"], verbs: [get, list, create, update, patch, delete]}, %[2]s]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}
subjects: [{kind: User, name: %[1]s}]`, user, rules))
	testenv.WaitUntil(tenant, func() error {
		_, err := installation.TryApply(user, tenant.name, crmServer, client.DryRunAll)
		return err
	})
	return user
}

func TestWideningRoleRequiresUseVerb(t *testing.T) {
	t.Parallel()
	role := func(name, spec string) string { return formatObject("AgentRole", name, spec) }
	const (
		plain  = "serviceAccounts: [bot], permissions: [read]"
		limits = ", limits: [{calls: 5, window: 1m}]"
		owner  = "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: gone, uid: gone}]"
		egress = ", egress: [{host: db.example.com, port: 5432}]"
	)
	tenant := newTenant(t,
		crmServer+readPermission+formatPermission("write", "")+role("plain", plain)+role("limited", plain+limits)+
			role("both", "serviceAccounts: [bot], permissions: [read, write]")+
			role("suspended", plain+", suspend: true")+role("cap", "serviceAccounts: [bot]"+limits)+
			role("staff", plain+`, user: {trustHeader: true, when: "user.staff"}`))
	const useRule = "apiGroups: [toolremit.dev], resources: [toolpermissions], verbs: [use]"
	unprivilegedUser := tenant.createAdmin("user-1", "")
	readUser := tenant.createAdmin("user-2", "{"+useRule+", resourceNames: [read]}")
	unrestrictedUser := tenant.createAdmin("user-3", "{"+useRule+"}")

	for name, testCase := range map[string]struct {
		manifest string
		// firstAllowedUser is the least privileged user who may apply manifest.
		firstAllowedUser string
	}{
		"a new role": {role("new", plain), readUser},
		"a permission that will exist": {
			role("new", "serviceAccounts: [bot], permissions: [later]"), unrestrictedUser,
		},
		"another permission": {
			role("plain", "serviceAccounts: [bot], permissions: [read, write]"), unrestrictedUser,
		},
		"another agent": {
			role("plain", "serviceAccounts: [bot, other], permissions: [read]"), readUser,
		},
		"an attribute": {role("plain", plain+", attributes: {region: all}"), readUser},
		"more users": {
			role("staff", plain+`, user: {trustHeader: true, when: "true"}`), readUser,
		},
		"a higher limit": {role("limited", plain+", limits: [{calls: 500, window: 1m}]"), readUser},
		"no limit and no permission": {
			role("limited", "serviceAccounts: [bot], permissions: [], limits: []"), readUser,
		},
		"a role of nothing but limits": {role("cap", "serviceAccounts: [other]"+limits), unrestrictedUser},
		"egress":                       {role("new", "serviceAccounts: [bot]"+egress), unrestrictedUser},
		"resuming":                     {role("suspended", plain+", suspend: false"), readUser},
		"suspending, with another change": {
			role("plain", "serviceAccounts: [bot, other], permissions: [read], suspend: true"), readUser,
		},
		"suspending":                       {role("plain", plain+", suspend: true"), unprivilegedUser},
		"dropping a permission of another": {role("both", plain), unrestrictedUser},
		"dropping every permission":        {role("plain", "serviceAccounts: [bot], permissions: []"), readUser},
		"moving to another agent":          {role("plain", "serviceAccounts: [other], permissions: []"), readUser},
		"fewer users": {
			role("staff", `serviceAccounts: [bot], permissions: [], user: {trustHeader: true, when: "false"}`),
			unrestrictedUser,
		},
		"a role of nothing but a user": {
			role("new", "serviceAccounts: [bot], user: {trustHeader: true}"), unrestrictedUser,
		},
		"a permission for a role of limits": {role("cap", plain+limits), unrestrictedUser},
		"an owner": {
			strings.Replace(role("plain", plain), "{name: plain}", "{name: plain, "+owner+"}", 1), readUser,
		},
		"a label": {
			strings.Replace(role("plain", plain), "{name: plain}", "{name: plain, labels: {team: a}}", 1),
			unprivilegedUser,
		},
	} {
		expectAllowed := false
		for _, user := range []string{unprivilegedUser, readUser, unrestrictedUser} {
			expectAllowed = expectAllowed || user == testCase.firstAllowedUser
			_, err := installation.TryApply(user, tenant.name, testCase.manifest, client.DryRunAll)
			if expectAllowed != (err == nil) || err != nil && !strings.Contains(err.Error(), "use") {
				t.Errorf("%s, as %s: got %v, expected allowed to be %t", name, user, err, expectAllowed)
			}
		}
	}

	// A write to the status subresource cannot change the spec either.
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"permissions":["write"]}}`))
	object := tenant.newObjectReference("AgentRole", "plain")
	testutil.RequireNoError(t, installation.Client.Status().Patch(t.Context(), object, patch))
	if object.GetGeneration() != 1 {
		t.Error("a write to status changed the spec")
	}
}

func TestKubernetesRulesCannotExceedRightsOfAuthor(t *testing.T) {
	t.Parallel()
	tenant := newTenant(
		t, kubernetesServer+formatKubernetesPermission(`{apiGroups: [""], resources: [configmaps], verbs: [get]}`),
	)
	user := tenant.createAdmin(
		"user-1",
		`{apiGroups: [""], resources: [pods], verbs: [get, list]}, {apiGroups: [apps], resources: [deployments], `+
			`resourceNames: [web], verbs: [get]}`,
	)
	elevenNames := `[a, b, c, d, e, f, g, h, i, j, k]`
	for rules, expectedError := range map[string]string{
		`{apiGroups: [""], resources: [pods], verbs: [get, list]}`:                          "",
		`{apiGroups: [apps], resources: [deployments], resourceNames: [web], verbs: [get]}`: "",
		`{apiGroups: [""], resources: [pods, secrets], verbs: [get]}`:                       ": get secrets",
		`{apiGroups: [""], resources: [pods], verbs: ["*"]}`:                                "* pods",
		`{apiGroups: ["*"], resources: [pods], verbs: [get]}`:                               "get pods.*",
		`{apiGroups: [""], resources: [pods/exec], verbs: [get]}`:                           "get pods/exec",
		`{apiGroups: [apps], resources: [deployments], verbs: [get]}`:                       "get deployments.apps",
		`{apiGroups: [apps], resources: [deployments], resourceNames: [web, db], ` +
			`verbs: [get]}`: "get deployments.apps db",
		`{apiGroups: ` + elevenNames + `, resources: ` + elevenNames + `, verbs: ` + elevenNames +
			`}`: "split the permission",
	} {
		_, err := installation.TryApply(user, tenant.name, formatKubernetesPermission(rules), client.DryRunAll)
		if expectedError != "" {
			assertErrorContains(t, err, expectedError)
		} else if err != nil {
			t.Errorf("%s: %v", rules, err)
		}
	}

	// Nor may the user add an origin to rules that another user wrote.
	redirected := strings.Replace(
		formatKubernetesPermission(`{apiGroups: [""], resources: [configmaps], verbs: [get]}`), "kubernetes: {",
		`kubernetes: {origins: ["https://mock.example.com"], `, 1,
	)
	_, err := installation.TryApply(user, tenant.name, redirected)
	assertErrorContains(t, err, "get configmaps")
}

func TestAdmissionDeniesRulesThatBypassTheSidecar(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, kubernetesServer)
	readSecrets := formatKubernetesPermission(`{apiGroups: [""], resources: [secrets], verbs: [get]}`)
	_, err := installation.TryApply("", tenant.name, readSecrets)
	assertErrorContains(t, err, "spec.credential.kubernetes.rules[0]", "allowSidecarBypass: true")
	tenant.apply(strings.Replace(readSecrets, "kubernetes: {", "kubernetes: {allowSidecarBypass: true, ", 1))
}
