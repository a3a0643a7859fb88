package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// Settings are the installation's choices for every sidecar. The zero value adds no variable.
type Settings struct {
	// SpoolDuringOutage lets reads run while the ledger is unreachable.
	SpoolDuringOutage bool
	// MetricsServerLabels lets the metrics port name ToolServers.
	MetricsServerLabels bool
	// HTTPProxy is the URL of the proxy for destinations outside the cluster, except those in NoProxy.
	HTTPProxy, NoProxy string
}

// getValues returns the value of each setting's variable, which is "" if the variable must be absent.
func (s Settings) getValues() []corev1.EnvVar {
	formatFlag := func(enabled bool) string {
		if enabled {
			return "true"
		}
		return ""
	}
	return []corev1.EnvVar{
		{Name: podconfig.EnvSpoolDuringOutage, Value: formatFlag(s.SpoolDuringOutage)},
		{Name: podconfig.EnvMetricsServerLabels, Value: formatFlag(s.MetricsServerLabels)},
		{Name: podconfig.EnvHTTPProxy, Value: s.HTTPProxy},
		{Name: podconfig.EnvNoProxy, Value: s.NoProxy},
	}
}

func (s Settings) getVariables() []corev1.EnvVar {
	return slices.DeleteFunc(s.getValues(), func(variable corev1.EnvVar) bool { return variable.Value == "" })
}

// checkVariables denies a sidecar whose settings are not the installation's.
func (s Settings) checkVariables(pod *corev1.Pod) (p violations) {
	index := findInitContainer(pod, podconfig.SidecarName)
	if index < 0 {
		return nil
	}
	for _, expected := range s.getValues() {
		actual := corev1.EnvVar{Name: expected.Name}
		for _, variable := range pod.Spec.InitContainers[index].Env {
			if variable.Name == expected.Name {
				actual = variable
			}
		}
		if actual != expected {
			p.addf("spec.initContainers[%s].env: only the chart's values may set %s; "+
				"if an upgrade is under way, try again",
				podconfig.SidecarName, expected.Name)
		}
	}
	return p
}
