package inject

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The pod annotations that set the injected containers' resources.
const (
	AnnotationCPURequest    = "toolremit.dev/proxy-cpu-request"
	AnnotationCPULimit      = "toolremit.dev/proxy-cpu-limit"
	AnnotationMemoryRequest = "toolremit.dev/proxy-memory-request"
	AnnotationMemoryLimit   = "toolremit.dev/proxy-memory-limit"
)

var resourceDefaults = []struct {
	name                 corev1.ResourceName
	requestKey, limitKey string
	request, limit       resource.Quantity
	// minimum detects a wrong unit, such as 128m for 128Mi.
	minimum resource.Quantity
}{
	{
		name: corev1.ResourceCPU, requestKey: AnnotationCPURequest, limitKey: AnnotationCPULimit,
		request: resource.MustParse("10m"), limit: resource.MustParse("1"), minimum: resource.MustParse("1m"),
	},
	{
		name: corev1.ResourceMemory, requestKey: AnnotationMemoryRequest, limitKey: AnnotationMemoryLimit,
		request: resource.MustParse("32Mi"), limit: resource.MustParse("256Mi"), minimum: resource.MustParse("16Mi"),
	},
}

// computeSidecarResources always sets requests and limits, which a ResourceQuota requires. A default is
// adjusted to fit an annotation that it would contradict, and the pod-level resources, which the sidecar then
// shares.
func computeSidecarResources(pod *corev1.Pod) (corev1.ResourceRequirements, error) {
	requirements := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, defaults := range resourceDefaults {
		if pod.Spec.Resources != nil {
			if podLimit, ok := pod.Spec.Resources.Limits[defaults.name]; ok && podLimit.Cmp(defaults.limit) < 0 {
				defaults.limit = podLimit
			}
		}
		available, isBounded := getAvailableRequest(pod, defaults.name)
		if isBounded && available.Cmp(defaults.request) < 0 {
			defaults.request = available
		}
		request, requestSet, err := parseQuantityAnnotation(pod, defaults.requestKey, defaults.request,
			defaults.minimum)
		if err != nil {
			return requirements, err
		}
		if isBounded && request.Cmp(available) > 0 {
			return requirements, fmt.Errorf("annotation %s (%s) is more than the %s of %s that spec.resources "+
				"leaves for the sidecar",
				defaults.requestKey, &request, &available, defaults.name)
		}
		limit, limitSet, err := parseQuantityAnnotation(pod, defaults.limitKey, defaults.limit, defaults.minimum)
		if err != nil {
			return requirements, err
		}
		switch {
		case request.Cmp(limit) <= 0:
		case requestSet && limitSet:
			return requirements, fmt.Errorf("annotation %s (%s) is more than %s (%s)", defaults.requestKey,
				&request, defaults.limitKey, &limit)
		case requestSet:
			limit = request
		default:
			request = limit
		}
		requirements.Requests[defaults.name], requirements.Limits[defaults.name] = request, limit
	}
	return requirements, nil
}

// getAvailableRequest returns how much of the pod-level request, or else of the pod-level limit, the other
// containers leave unrequested. The API server denies a pod whose containers together request more.
func getAvailableRequest(pod *corev1.Pod, name corev1.ResourceName) (available resource.Quantity, isBounded bool) {
	if pod.Spec.Resources == nil {
		return available, false
	}
	if available, isBounded = pod.Spec.Resources.Requests[name]; !isBounded {
		available, isBounded = pod.Spec.Resources.Limits[name]
	}
	// An ordinary init container runs beside the native sidecars that precede it, and nothing else.
	var running, peak resource.Quantity
	for _, w := range listWorkloads(pod) {
		total := running
		total.Add(w.Resources.Requests[name])
		if w.list != initList || w.RestartPolicy != nil && *w.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			running = total
		}
		if total.Cmp(peak) > 0 {
			peak = total
		}
	}
	available.Sub(peak)
	if available.Sign() < 0 {
		available = resource.Quantity{}
	}
	return available, isBounded
}

func parseQuantityAnnotation(
	pod *corev1.Pod, key string, fallback, minimum resource.Quantity,
) (resource.Quantity, bool, error) {
	text, set := pod.Annotations[key]
	if !set {
		return fallback, false, nil
	}
	// Comparing a quantity such as 1e999999999 would take minutes.
	if len(text) <= 16 && !longExponentPattern.MatchString(text) {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.Cmp(minimum) >= 0 {
			return quantity, true, nil
		}
	}
	return fallback, true, fmt.Errorf("annotation %s: %.40q is not a quantity of at least %s; write one such as %s",
		key, text, &minimum, &fallback)
}

var longExponentPattern = regexp.MustCompile(`[eE][-+]?\d{3}`)
