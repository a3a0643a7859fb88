package testenv

import (
	"context"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
)

// Agent is a pod that the real webhook has injected, with the environment and files that the kubelet would give its
// sidecar.
type Agent struct {
	Pod *corev1.Pod
	// Env has the sidecar's constant variables, such as podconfig.EnvCA.
	Env                                      map[string]string
	FeedTokenFile, LedgerTokenFile, StateDir string
}

// CreateDefaultAgent creates a minimal agent pod that runs as serviceAccount.
func (i *Installation) CreateDefaultAgent(t T, namespace, serviceAccount string) *Agent {
	t.Helper()
	pod := NewPod(namespace, serviceAccount)
	pod.Labels = map[string]string{v1alpha1.LabelAgent: "true"}
	return i.CreateAgent(t, pod)
}

// CreateAgent creates pod, which must have the agent label, and writes its sidecar's token files.
func (i *Installation) CreateAgent(t T, pod *corev1.Pod) *Agent {
	t.Helper()
	directory := t.TempDir()
	agent := &Agent{
		Pod:             pod,
		Env:             map[string]string{},
		FeedTokenFile:   filepath.Join(directory, "feed"),
		LedgerTokenFile: filepath.Join(directory, "ledger"),
		StateDir:        filepath.Join(directory, "state"),
	}
	requireNoError(t, i.Client.Create(context.Background(), agent.Pod))
	for _, container := range agent.Pod.Spec.InitContainers {
		for _, variable := range container.Env {
			if container.Name == podconfig.SidecarName && variable.ValueFrom == nil {
				agent.Env[variable.Name] = variable.Value
			}
		}
	}
	feedToken := i.CreatePodToken(t, agent.Pod, podconfig.FeedAudience)
	requireNoError(t, os.WriteFile(agent.FeedTokenFile, []byte(feedToken), 0o600))
	ledgerToken := i.CreatePodToken(t, agent.Pod, podconfig.LedgerAudience)
	requireNoError(t, os.WriteFile(agent.LedgerTokenFile, []byte(ledgerToken), 0o600))
	requireNoError(t, os.Mkdir(agent.StateDir, 0o700))
	return agent
}
