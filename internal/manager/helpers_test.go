package manager_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar/feedclient"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

const (
	crmURL     = "https://crm.example.com/mcp"
	toolDigest = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
)

var (
	crmServer = formatObject(
		"ToolServer", "crm",
		`protocol: MCP, url: "`+crmURL+`", tools: [{name: get_lead, action: read, digest: "`+toolDigest+
			`"}, {name: put_lead}]`,
	)
	readPermission = formatPermission("read", "")
	supportRole    = formatObject(
		"AgentRole", "support",
		`serviceAccounts: [bot], permissions: [read], user: {jwt: {issuer: "https://id.example.com", `+
			`audiences: [app]}}`,
	)
	basePolicy = crmServer + readPermission + supportRole
	testUser   = feedapi.User{Issuer: "https://id.example.com", Subject: "user-1"}
)

func formatObject(kind, name, spec string) string {
	return fmt.Sprintf(
		"---\napiVersion: toolremit.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, spec,
	)
}

func formatPermission(name, extraFields string) string {
	return formatObject(
		"ToolPermission", name, `server: crm, rules: [{tools: [get_lead], actions: [read]}], `+extraFields,
	)
}

// formatGuardrail selects the namespaces that have the label guarded=NAME.
func formatGuardrail(name, extraFields string) string {
	return formatObject("ToolGuardrail", name, `namespaceSelector: {matchLabels: {guarded: `+name+`}}, `+extraFields)
}

func formatSecret(labelled, sendTo, value string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Secret\nmetadata: {name: key, labels: {%s: %q}, annotations: "+
		"{%s: %q}}\nstringData: {token: %q}\n",
		v1alpha1.LabelCredential, labelled, v1alpha1.AnnotationSendTo, sendTo, value)
}

func assertErrorContains(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, expected an error with %q", err, text)
		}
	}
}

func runKubectl(t *testing.T, args ...string) string {
	t.Helper()
	output, err := installation.RunKubectl("", args...)
	testutil.RequireNoError(t, err)
	return output
}

// tenantFixture is the namespace of one test.
type tenantFixture struct {
	*testing.T
	name string
}

func newTenant(t *testing.T, manifests string) tenantFixture {
	t.Helper()
	tenant := tenantFixture{T: t, name: installation.CreateNamespace(t)}
	tenant.apply(manifests)
	return tenant
}

func (tenant tenantFixture) apply(manifests string) {
	tenant.Helper()
	installation.Apply(tenant.T, tenant.name, manifests)
}

func (tenant tenantFixture) newObjectKey(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: tenant.name, Name: name}
}

func (tenant tenantFixture) newObjectReference(kind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
	object.SetNamespace(tenant.name)
	object.SetName(name)
	return object
}

func (tenant tenantFixture) deleteObject(kind, name string) {
	tenant.Helper()
	testutil.RequireNoError(
		tenant.T, installation.Client.Delete(context.Background(), tenant.newObjectReference(kind, name)),
	)
}

func (tenant tenantFixture) setLabel(key, value string) {
	tenant.Helper()
	tenant.apply(fmt.Sprintf(
		"{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: %q}}}", tenant.name, key, value,
	))
}

// waitForReadyReason waits until the Ready condition has reason and a message that contains text, and then checks
// the conditions that kstatus reads.
func (tenant tenantFixture) waitForReadyReason(kind, name, reason, text string) v1alpha1.Status {
	tenant.Helper()
	var status v1alpha1.Status
	var ready *metav1.Condition
	testenv.WaitUntil(tenant, func() error {
		object := tenant.newObjectReference(kind, name)
		testutil.RequireNoError(
			tenant.T, installation.Client.Get(tenant.Context(), client.ObjectKeyFromObject(object), object),
		)
		fields, _, _ := unstructured.NestedMap(object.Object, "status")
		status = v1alpha1.Status{}
		testutil.RequireNoError(tenant.T, runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status))
		ready = meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
		if status.ObservedGeneration != object.GetGeneration() || ready == nil || ready.Reason != reason ||
			!strings.Contains(ready.Message, text) {
			return fmt.Errorf("%s %s has %+v, expected %s with %q", kind, name, status, reason, text)
		}
		return nil
	})
	expected := []string{"Ready=False", "Reconciling=True"}
	switch reason {
	case v1alpha1.ReasonAccepted, v1alpha1.ReasonSuspended:
		expected = []string{"Ready=True"}
	case v1alpha1.ReasonInvalid:
		expected = []string{"Ready=False", "Stalled=True"}
	}
	var actual []string
	for _, condition := range status.Conditions {
		if condition.ObservedGeneration == status.ObservedGeneration && condition.Type != v1alpha1.ConditionAvailable {
			actual = append(actual, condition.Type+"="+string(condition.Status))
		}
	}
	if !slices.Equal(actual, expected) {
		tenant.Errorf("%s %s has the conditions %v, expected %v", kind, name, status.Conditions, expected)
	}
	return status
}

func (tenant tenantFixture) waitForPodCounts(role string, pods, enforcing, unlocked int32) v1alpha1.AgentRoleStatus {
	tenant.Helper()
	var object v1alpha1.AgentRole
	testenv.WaitUntil(tenant, func() error {
		object = v1alpha1.AgentRole{}
		testutil.RequireNoError(
			tenant.T, installation.Client.Get(tenant.Context(), tenant.newObjectKey(role), &object),
		)
		status := object.Status
		if status.ObservedGeneration != object.Generation || status.Pods != pods ||
			status.EnforcingPods != enforcing ||
			status.UnlockedPods != unlocked {
			return fmt.Errorf(
				"got %+v, expected %d pods, %d enforcing and %d unlocked", status, pods, enforcing, unlocked,
			)
		}
		return nil
	})
	return object.Status
}

func (tenant tenantFixture) waitForEvent(name, reason, text string) {
	tenant.Helper()
	testenv.WaitUntil(tenant, func() error {
		var events eventsv1.EventList
		testutil.RequireNoError(
			tenant.T, installation.Client.List(tenant.Context(), &events, client.InNamespace(tenant.name)),
		)
		if !slices.ContainsFunc(events.Items, func(e eventsv1.Event) bool {
			return e.Regarding.Name == name && e.Reason == reason && strings.Contains(e.Note, text)
		}) {
			return fmt.Errorf("%s has no Event %s with %q", name, reason, text)
		}
		return nil
	})
}

// testSidecar is the real feed client of an injected pod.
type testSidecar struct {
	*feedclient.Client
	*testenv.Agent
	t    *testing.T
	stop func()

	mu        sync.Mutex
	snapshots []*feedapi.Snapshot
}

// startSidecar starts a sidecar of the agent bot, on the Service.
func (tenant tenantFixture) startSidecar() *testSidecar {
	tenant.Helper()
	return startFeedClient(
		tenant.T, installation.CreateDefaultAgent(tenant, tenant.name, "bot"), installation.Feed.Address,
	)
}

func startFeedClient(t *testing.T, agent *testenv.Agent, address string) *testSidecar {
	t.Helper()
	source, err := feedclient.New(feedclient.Config{
		URL: "https://" + address, TokenFile: agent.FeedTokenFile, CA: agent.Env[podconfig.EnvCA],
		StateDir: agent.StateDir, Log: slog.New(slog.DiscardHandler),
	})
	testutil.RequireNoError(t, err)
	s := &testSidecar{Client: source, Agent: agent, t: t}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := source.Run(ctx, func(snapshot *feedapi.Snapshot) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.snapshots = append(s.snapshots, snapshot)
		})
		if err != nil {
			t.Error(err)
		}
	})
	s.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(s.stop)
	return s
}

func (s *testSidecar) listSnapshots() []*feedapi.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.snapshots)
}

func (s *testSidecar) waitForSnapshot(description string, condition func(*feedapi.Snapshot) bool) *feedapi.Snapshot {
	s.t.Helper()
	var last *feedapi.Snapshot
	testenv.WaitUntil(s.t, func() error {
		if history := s.listSnapshots(); len(history) > 0 {
			last = history[len(history)-1]
		}
		if last == nil || !condition(last) || s.CheckFreshness() != nil {
			return fmt.Errorf(
				"waiting for %s: the sidecar holds %v, and CheckFreshness returns %w", description,
				listGrantedPermissions(cmp.Or(last, &feedapi.Snapshot{})), s.CheckFreshness(),
			)
		}
		return nil
	})
	return last
}

// waitForPermissions waits until names are exactly the permissions for which the sidecar has a credential.
func (s *testSidecar) waitForPermissions(names ...string) *feedapi.Snapshot {
	s.t.Helper()
	return s.waitForSnapshot(fmt.Sprint("the permissions ", names), func(snapshot *feedapi.Snapshot) bool {
		return slices.Equal(listGrantedPermissions(snapshot), names)
	})
}

func listGrantedPermissions(snapshot *feedapi.Snapshot) (names []string) {
	for _, permission := range snapshot.Objects.Permissions {
		if snapshot.Credentials[permission.Name].Value != "" {
			names = append(names, permission.Name)
		}
	}
	return names
}

func (s *testSidecar) waitForStale(text string) {
	s.t.Helper()
	testenv.WaitUntil(s.t, func() error {
		if err := s.CheckFreshness(); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("expected %q, but CheckFreshness returns %w", text, err)
		}
		return nil
	})
}

func startManager(t *testing.T, flags ...string) *testenv.Manager {
	t.Helper()
	manager, err := installation.StartManager(slices.Concat(managerFlags, flags)...)
	testutil.RequireNoError(t, err)
	return manager
}

func newService(t *testing.T, endpoints ...string) *testenv.Service {
	t.Helper()
	service, err := testenv.NewService(endpoints...)
	testutil.RequireNoError(t, err)
	t.Cleanup(service.Close)
	return service
}

func readManagerMetric(t *testing.T, manager *testenv.Manager, name string) float64 {
	t.Helper()
	value, err := manager.SumMetric(name)
	testutil.RequireNoError(t, err)
	return value
}

// waitForHeartbeats waits until the replica's last confirmation of its cache has advanced by seconds.
func waitForHeartbeats(t *testing.T, manager *testenv.Manager, seconds float64) {
	t.Helper()
	const metricName = "toolremit_feed_confirmed_timestamp_seconds"
	targetSeconds := readManagerMetric(t, manager, metricName) + seconds
	testenv.WaitUntil(t, func() error {
		if readManagerMetric(t, manager, metricName) < targetSeconds {
			return fmt.Errorf("the manager at %s has not confirmed its cache", manager.Feed)
		}
		return nil
	})
}
