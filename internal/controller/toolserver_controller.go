package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/manager/policycache"
	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/textutil"
)

// The reasons of the Events about pinned tools.
const (
	EventToolChanged  = "ToolChanged"
	EventToolRestored = "ToolChangeCleared"
)

func (r *statusReconciliation) reconcileServer(ctx context.Context, server *v1alpha1.ToolServer) {
	updated := *server
	r.updateServerStatus(ctx, server, &updated, &updated.Status,
		func() []policy.Problem { return r.checker.CheckServer(server) })
}

// updateServerStatus writes the status of server to updated, which is a copy of the stored object, of either kind.
// status points into updated.
func (r *statusReconciliation) updateServerStatus(
	ctx context.Context, server *v1alpha1.ToolServer, updated client.Object, status *v1alpha1.ToolServerStatus,
	check func() []policy.Problem,
) {
	result := newUnreadableResult(server, "grants nothing")
	if policycache.GetUnreadableReason(server) == "" {
		version := r.Builder.ComputeVersion(r.index.ForServer(server.Name))
		result = r.checks.runCheck(server, version, check)
	}
	*status = *server.Status.DeepCopy()
	status.Tools = int32(len(server.Spec.Tools))
	changed := r.Sidecars.ListChangedTools(server.Namespace, server.Name)
	if !r.Sidecars.HasAllReports() {
		changed.Insert(server.Status.ChangedTools...)
	}
	status.ChangedTools = nil
	for _, tool := range server.Spec.Tools {
		if tool.Digest != "" && changed.Has(tool.Name) {
			status.ChangedTools = append(status.ChangedTools, tool.Name)
		}
	}
	emitEvent := func() {
		r.Events.Eventf(
			updated, nil, corev1.EventTypeNormal, EventToolRestored, "CheckPins",
			"No sidecar reports a changed tool any more",
		)
	}
	if result.isReady() {
		result.message = "The catalogue has " + formatCount(len(server.Spec.Tools), "tool")
	}
	if warning := r.describeUncatalogedTools(server); warning != "" {
		result.warnings = append([]string{warning}, result.warnings...)
	}
	if tools := status.ChangedTools; len(tools) > 0 {
		warning := "These tools differ from their pinned digest and are refused; " +
			"review the change with `remit discover --update`: " + strings.Join(tools, ", ")
		result.warnings = append([]string{warning}, result.warnings...)
		if result.isReady() {
			result.message += "; changed on the server, and refused: " + strings.Join(tools, ", ")
		}
		emitEvent = func() {
			r.Events.Eventf(
				updated, nil, corev1.EventTypeWarning, EventToolChanged, "CheckPins", "%s", truncateMessage(warning),
			)
		}
	}
	if slices.Equal(status.ChangedTools, server.Status.ChangedTools) {
		emitEvent = nil
	}
	result.applyToStatus(&status.Status, server.Generation)
	if !equality.Semantic.DeepEqual(*status, server.Status) {
		r.writes.Go(r.newStatusWriter(ctx, updated, server.Status.Status, result, emitEvent))
	}
}

// describeUncatalogedTools returns a warning about the tools that sidecars have removed from requests to server and
// that still are in no catalog, or "" if there is none.
func (r *statusReconciliation) describeUncatalogedTools(server *v1alpha1.ToolServer) string {
	reported := r.Sidecars.ListUncatalogedTools(server.Namespace, server.Name)
	if reported.Len() == 0 {
		return ""
	}
	for _, tool := range server.Spec.Tools {
		reported.Delete(tool.Name)
	}
	finder := policy.NewDuplicateFinder(r.objects.Servers, server.Spec.Delegate)
	names := slices.DeleteFunc(sets.List(reported), func(name string) bool {
		duplicate, _ := finder.FindDuplicate(&v1alpha1.Tool{Name: name})
		return duplicate.IsDelegated
	})
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("Agents offer the model %s that no catalog has, which their sidecars remove; "+
		"run `remit discover --from-audit --update`: %s",
		formatCount(len(names), "tool"), textutil.EscapeLine(strings.Join(names, ", ")))
}
