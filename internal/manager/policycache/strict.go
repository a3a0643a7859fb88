package policycache

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kjson "sigs.k8s.io/json"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/policy"
)

// These annotations exist only in the cache.
const (
	annotationUnreadable    = "toolremit.dev/unreadable"
	annotationUnknownFields = "toolremit.dev/unknown-fields"
)

// getUnknownFields returns the fields that an unreadable object lacks.
func getUnknownFields(object client.Object) policy.FieldPaths {
	var paths policy.FieldPaths
	if json.Unmarshal([]byte(object.GetAnnotations()[annotationUnknownFields]), &paths) != nil || len(paths) == 0 {
		return policy.FieldPaths{policy.Undecodable}
	}
	return paths
}

// affectsSelector reports whether a guardrail that lacks the field may select other namespaces than it should.
func affectsSelector(path string) bool {
	return path == policy.Undecodable || strings.HasPrefix(path, "namespaceSelector")
}

// GetUnreadableReason returns why the spec of a cached object could not be decoded completely, or "".
func GetUnreadableReason(object client.Object) string {
	return object.GetAnnotations()[annotationUnreadable]
}

// Decode fills in a policy object from JSON, and fails if its spec has a field that this program
// does not know. The CRDs are upgraded before the manager is, and the field may be a restriction.
func Decode(data []byte, into client.Object) error {
	unknown, err := kjson.UnmarshalStrict(data, into, kjson.DisallowUnknownFields)
	for _, problem := range unknown {
		field, ok := problem.(kjson.FieldError) //nolint:errorlint // never wrapped
		if ok && strings.HasPrefix(field.FieldPath(), "spec.") {
			return problem
		}
	}
	return err
}

// DecodeRole returns as much of a role as can be decoded, marked for GetUnreadableReason, or nil if data is empty.
func DecodeRole(data []byte) *v1alpha1.AgentRole {
	if len(data) == 0 {
		return nil
	}
	role := new(v1alpha1.AgentRole)
	err := Decode(data, role)
	role.Annotations = nil
	if err != nil {
		role.Annotations = map[string]string{annotationUnreadable: err.Error()}
	}
	return role
}

func getPolicyResource(kind runtime.Object) string {
	for _, watched := range watchedKinds {
		if watched.resource != "" && reflect.TypeOf(watched.object) == reflect.TypeOf(kind) {
			return watched.resource
		}
	}
	return ""
}

// newStrictListWatch lists and watches raw JSON, because the typed client silently drops unknown fields, and fails
// a whole list for one object that it cannot decode.
//
// The API server also prunes what it sends, by the CRD that it had when the watch began, and ends
// the watch some seconds after the CRD changes. So a watch that ends early is never resumed: all objects are
// read again, as soon as the CRDs are known to declare every field.
func newStrictListWatch(
	resource dynamic.ResourceInterface, kind runtime.Object, waitForCRDs func(context.Context) error,
) toolscache.ListerWatcher {
	// watchDeadline is when the last watch would have timed out. The informer makes one request at a time.
	var watchDeadline time.Time
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if err := waitForCRDs(ctx); err != nil {
				return nil, err
			}
			watchDeadline = time.Time{}
			raw, err := resource.List(ctx, options)
			if err != nil {
				return nil, err
			}
			list := &metav1.List{ResourceVersion: raw.GetResourceVersion(), Continue: raw.GetContinue()}
			for i := range raw.Items {
				list.Items = append(list.Items, runtime.RawExtension{Object: convertToTyped(&raw.Items[i], kind)})
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if ptr.Deref(options.SendInitialEvents, false) {
				if err := waitForCRDs(ctx); err != nil {
					return nil, err
				}
			} else if time.Now().Before(watchDeadline) {
				return nil, apierrors.NewResourceExpired("the last watch ended early")
			}
			startTime := time.Now()
			events, err := resource.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			watchDeadline = startTime.Add(time.Duration(ptr.Deref(options.TimeoutSeconds, 0)-1) * time.Second)
			return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
				if raw, ok := event.Object.(*unstructured.Unstructured); ok && event.Type != watch.Error {
					event.Object = convertToTyped(raw, kind)
				}
				return event, true
			}), nil
		},
	}
}

func convertToTyped(raw *unstructured.Unstructured, kind runtime.Object) client.Object {
	// Nothing reads annotations, of which kubectl's copy of the object is the largest. The
	// exception marks the end of a watch's initial events.
	annotations := map[string]string{}
	if end, ok := raw.GetAnnotations()[metav1.InitialEventsAnnotationKey]; ok {
		annotations[metav1.InitialEventsAnnotationKey] = end
	}
	raw.SetAnnotations(nil)
	raw.SetManagedFields(nil)

	object := kind.DeepCopyObject().(client.Object)
	data, err := raw.MarshalJSON()
	if err == nil {
		err = Decode(data, object)
	}
	if err != nil {
		annotations[annotationUnreadable] = err.Error()
		unknown := policy.DecodeObject(data, kind.DeepCopyObject())
		// A list of strings always encodes.
		encoded, _ := json.Marshal(unknown)
		annotations[annotationUnknownFields] = string(encoded)
		if guardrail, ok := object.(*v1alpha1.ToolGuardrail); ok && slices.ContainsFunc(unknown, affectsSelector) {
			guardrail.Spec.NamespaceSelector = nil
		}
	}
	object.SetAnnotations(annotations)
	return object
}
