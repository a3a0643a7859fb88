package feedclient

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/shared/snapshot"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/policytest"
)

// deliverSnapshot passes cluster through the manager's builder, the feed's encoding and the sidecar's decoder.
func deliverSnapshot(t *rapid.T, cluster clusterState, legacy bool) *feedapi.Snapshot {
	builder := &snapshot.Builder{GetSecret: func(_, name string) *corev1.Secret {
		if slices.Contains(cluster.MissingSecrets, name) {
			return nil
		}
		return &corev1.Secret{
			Labels:      map[string]string{v1alpha1.LabelCredential: "true"},
			Annotations: map[string]string{v1alpha1.AnnotationSendTo: "http://s.sales.svc"},
			Data:        map[string][]byte{"token": []byte("the-token-of-" + name)},
		}
	}}
	built, _ := builder.Build(t.Context(), policytest.Agent, cluster.Objects, time.Now())
	if legacy {
		built = builder.Downgrade(built)
	}
	client := &Client{config: Config{Log: slog.New(slog.DiscardHandler)}, state: new(persistentState), now: time.Now}
	client.policy.Store(&activePolicy{version: "earlier"})
	parts, line := builder.Encode(built)
	receivedObjects := map[string]*decodedObject{}
	for _, part := range parts {
		sent := decodeLine(t, part.Line).Object
		if path, found := cluster.LaterFields[sent.Kind+"/"+sent.Name]; found {
			sent.Spec = insertLaterField(t, sent.Spec, path)
		}
		receivedObjects[sent.Digest] = client.decodeObject(sent)
	}
	var received *feedapi.Snapshot
	testutil.RequireNoError(
		t,
		client.applySnapshot(decodeLine(t, line).Snapshot, receivedObjects, func(s *feedapi.Snapshot) {
			received = s
		}),
	)
	return received
}

func decodeLine(t *rapid.T, line []byte) (message feedapi.ManagerMessage) {
	testutil.RequireNoError(t, json.Unmarshal(line, &message))
	return message
}

// describeLostRestriction returns how actual is less restricted than baseline, or "".
func describeLostRestriction(baseline, actual policy.Decision) string {
	const result = `{"x":1,"y":2}`
	isCounted := func(expected policy.Counter) bool { return slices.Contains(actual.Counters, expected) }
	switch {
	case !actual.Allowed:
		return ""
	case !baseline.Allowed:
		return "is no longer denied"
	case actual.Reason != "" && baseline.Reason == "":
		return "is excused by mode Audit"
	case policy.RankConfirmation(actual.Confirm) < policy.RankConfirmation(baseline.Confirm):
		return "needs less confirmation"
	case baseline.Redactor.RedactText(actual.Redactor.RedactText(result)) != actual.Redactor.RedactText(result):
		return "is redacted less"
	case slices.ContainsFunc(baseline.Counters, func(c policy.Counter) bool { return !isCounted(c) }):
		return "is counted less"
	case !slices.Equal(baseline.Labels, actual.Labels):
		return "labels the session less"
	}
	return ""
}

// assertNoLostRestriction fails if actual restricts a call less than baseline, and counts allowed calls in outcomes.
func assertNoLostRestriction(t *rapid.T, baseline, actual *feedapi.Snapshot, outcomes map[string]int) {
	before, after := policy.Compile(baseline.Agent, baseline.Objects), policy.Compile(actual.Agent, actual.Objects)
	callers, calls := policytest.ListCallers(), policytest.ListCalls()
	start := rapid.IntRange(0, len(calls)).Draw(t, "start")
	for i, call := range calls {
		caller := callers[(start+i+i/len(callers))%len(callers)]
		old, current := before.Decide(caller, call), after.Decide(caller, call)
		if lost := describeLostRestriction(old, current); lost != "" {
			t.Fatalf("%+v by %+v %s\nbefore: %+v\nafter: %+v\n%s\n%s",
				call, caller, lost, old, current, formatObjects(baseline), formatObjects(actual))
		}
		if !current.Allowed {
			continue
		}
		if actual.Credentials[current.Permission].Value != "the-token-of-"+current.Permission {
			t.Fatalf("%+v runs on %s, which has no credential", call, current.Permission)
		}
		outcomes[fmt.Sprint("excused ", current.Reason != "")]++
		outcomes[fmt.Sprint("redacted ", current.Redactor != nil)]++
		outcomes[fmt.Sprint("counted ", len(current.Counters) > 0)]++
	}
}

func formatObjects(snapshot *feedapi.Snapshot) string {
	objects := snapshot.Objects
	objects.Servers = nil
	text, _ := json.Marshal(objects)
	return strings.ReplaceAll(string(text), `{"metadata"`, "\n  {")
}

func assertOutcomeCoverage(t *testing.T, outcomes map[string]int) {
	if len(outcomes) != 6 || slices.Min(slices.Collect(maps.Values(outcomes))) < 100 {
		t.Errorf("expected 100 allowed calls of each of 6 outcomes, got %v", outcomes)
	}
}

func TestNoDefectLiftsARestriction(t *testing.T) {
	policytest.SetDefaultSeed()
	outcomes := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		valid := drawClusterState(t)
		defective := valid
		for range policytest.DrawChoice(t, 1, 1, 2) {
			defective = addDefect(t, defective)
		}
		assertNoLostRestriction(t, deliverSnapshot(t, valid, false), deliverSnapshot(t, defective, false), outcomes)
	})
	assertOutcomeCoverage(t, outcomes)
}

func TestDowngradeLiftsNoRestriction(t *testing.T) {
	policytest.SetDefaultSeed()
	outcomes := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		cluster := drawClusterState(t)
		for range policytest.DrawChoice(t, 1, 0, 2) {
			cluster = addDefect(t, cluster)
		}
		cluster.LaterFields = nil
		current, legacy := deliverSnapshot(t, cluster, false), deliverSnapshot(t, cluster, true)
		discardInactiveObjects(t, &legacy.Objects)
		assertNoLostRestriction(t, current, legacy, outcomes)
		if legacy.Version == current.Version {
			assertNoLostRestriction(t, legacy, current, map[string]int{})
		}
	})
	assertOutcomeCoverage(t, outcomes)
}

// discardInactiveObjects leaves what a legacy sidecar enforces, and fails if that sidecar would drop an object.
func discardInactiveObjects(t *rapid.T, objects *policy.Objects) {
	checker := policy.NewChecker(*objects)
	var problems []policy.Problem
	var present []string
	for i := range objects.Permissions {
		problems = append(problems, checker.CheckPermission(&objects.Permissions[i])...)
		present = append(present, objects.Permissions[i].Name)
	}
	for i := range objects.Roles {
		problems = append(problems, checker.CheckRole(&objects.Roles[i])...)
		spec := &objects.Roles[i].Spec
		spec.Permissions = slices.DeleteFunc(spec.Permissions, func(name string) bool {
			return spec.Suspend || !slices.Contains(present, name)
		})
	}
	invalid := slices.ContainsFunc(problems, func(p policy.Problem) bool { return p.Severity == policy.Invalid })
	if invalid || !objects.UnknownFields.IsZero() || len(objects.UnavailablePermissions) > 0 {
		t.Fatalf("a legacy sidecar is sent a defective object: %+v in %+v", problems, objects)
	}
}
