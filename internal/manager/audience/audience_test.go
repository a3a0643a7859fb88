package audience

import (
	"strings"
	"testing"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func formatService(namespace, name, acceptedNamespaces, spec string) string {
	return "---\n{apiVersion: v1, kind: Service, metadata: {namespace: " + namespace + ", name: " + name +
		", annotations: {" + v1alpha1.AnnotationAcceptTokensFrom + `: "` + acceptedNamespaces + `"}}, ` +
		"spec: {ports: [{port: 80}], " + spec + "}}\n"
}

func TestGetAudienceRequiresConsentOfURLOwner(t *testing.T) {
	const (
		selector     = "selector: {app: server}"
		externalName = "type: ExternalName, externalName: payroll.hr.svc.cluster.local, " + selector
	)
	cluster := testenv.StartCluster(t)
	cluster.Apply(t, "", `
{apiVersion: v1, kind: Namespace, metadata: {name: dev, labels: {tier: trusted}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: hr}}
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: trusted}
spec:
  namespaceSelector: {matchLabels: {tier: trusted}}
  tokenAudiences: ["https://*.example.com", "http://legacy.hr.svc"]
---
apiVersion: toolremit.dev/v1alpha1
kind: ToolGuardrail
metadata: {name: untrusted}
spec: {namespaceSelector: {matchLabels: {tier: untrusted}}, tokenAudiences: ["https://bank.example.org"]}
---
{apiVersion: toolremit.dev/v1alpha1, kind: ToolGuardrail, metadata: {name: origins}, spec: {origins: ["*://*:*"]}}
`+formatService("dev", "crm", "", selector)+formatService("dev", "alias", "dev", externalName)+
		formatService("dev", "manual", "dev", "")+formatService("hr", "payroll", "development, sales", selector)+
		formatService("hr", "wiki", "sales,dev", selector)+formatService("hr", "search", "d*", selector)+
		formatService("hr", "alias", "*", externalName)+formatService("hr", "legacy", "", ""))
	authorizer := &Authorizer{Cache: cluster.Client, ClusterDomain: "cluster.local"}

	const unchanged = ""
	for url, expected := range map[string]string{
		"http://crm.dev.svc:8080/mcp":         unchanged,
		"http://CRM.dev.svc.cluster.local./a": unchanged,
		"http://crm-0.crm.dev.svc/mcp":        unchanged,
		"http://not-yet-created.dev.svc":      unchanged,
		"http://wiki.hr.svc/mcp":              unchanged,
		"http://search.hr.svc/mcp":            unchanged,
		"http://legacy.hr.svc/mcp":            unchanged,
		"https://api.example.com/v1":          unchanged,
		"http://crm:8080/mcp?a=1":             "http://crm.dev.svc:8080/mcp?a=1",
		"https://crm.dev/mcp":                 "https://crm.dev.svc/mcp",
		"http://wiki.hr/mcp":                  "http://wiki.hr.svc/mcp",
	} {
		if expected == unchanged {
			expected = url
		}
		if audience, err := authorizer.GetAudience("dev", url); audience != expected || err != nil {
			t.Errorf("%s: got %q and %v, expected %q", url, audience, err, expected)
		}
	}

	for url, expectedError := range map[string]string{
		"http://payroll.hr.svc/mcp": "no Service hr/payroll accepts tokens from namespace dev; its " +
			"owner can add",
		"http://payroll.hr/mcp":     "no Service hr/payroll accepts",
		"http://crm.payroll.hr.svc": "no Service hr/payroll accepts",
		"http://absent.hr.svc": "no Service hr/absent accepts tokens from namespace dev; its " +
			"owner can add",
		"http://alias.dev.svc":                  "is an ExternalName or has no selector",
		"http://manual.dev.svc":                 "is an ExternalName or has no selector",
		"http://alias.hr.svc":                   "is an ExternalName or has no selector",
		"https://web.dev":                       "there is no Service dev/web",
		"http://payroll":                        "there is no Service dev/payroll",
		"https://kubernetes.default.svc":        "no Service default/kubernetes accepts",
		"https://crm.dev.svc.example.org":       "names no Service",
		"http://crm.dev.svc.cluster.local.test": "names no Service",
		"http://10-0-0-1.dev.pod.cluster.local": "names no Service",
		"http://10.0.0.1":                       "names no Service",
		"http://[::1]:8080":                     "names no Service",
		"http://localhost:8080":                 "names no Service",
		"http://api.example.com":                "list http://api.example.com in spec.tokenAudiences",
		"https://bank.example.org":              "list https://bank.example.org in spec.tokenAudiences",
	} {
		audience, err := authorizer.GetAudience("dev", url)
		if err == nil || !strings.Contains(err.Error(), expectedError) {
			t.Errorf("%s: got %q and %v, expected an error with %q", url, audience, err, expectedError)
		}
	}
}

func TestSidecarsNeverGetTokenAudiences(t *testing.T) {
	audiences, origins := v1alpha1.Patterns{"https://crm.example.com"}, v1alpha1.Patterns{"https://*.example.com"}
	objects := policy.Objects{Guardrails: []v1alpha1.ToolGuardrail{
		{Name: "consent", UID: "1", Spec: v1alpha1.ToolGuardrailSpec{TokenAudiences: audiences}},
		{Name: "both", UID: "2", Spec: v1alpha1.ToolGuardrailSpec{TokenAudiences: audiences, Origins: origins}},
	}}
	expected := []v1alpha1.ToolGuardrail{{
		Name: "both", UID: "2/audience", Spec: v1alpha1.ToolGuardrailSpec{Origins: origins},
	}}
	testutil.AssertEqual(t, "guardrails", expected, new(Authorizer).Apply("dev", objects).Guardrails)
	if objects.Guardrails[1].Spec.TokenAudiences == nil {
		t.Error("Apply changed its argument")
	}
}
