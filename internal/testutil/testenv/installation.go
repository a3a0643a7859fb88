package testenv

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// SystemNamespace is the namespace in which Install installs Toolremit.
const SystemNamespace = "toolremit-system"

// Installation is Toolremit as config/ installs it, with processes in place of pods.
type Installation struct {
	*Cluster
	// FeedURL and Issuer are routed to the managers that are ready.
	FeedURL, Issuer string
	// Webhooks, Feed and JWKS are the ports of the manager's Service.
	Webhooks, Feed, JWKS *Service
	// Ledgers is the ledger's Service. It has no endpoint until a Site starts a ledger.
	Ledgers *Service

	managerProgram    string
	managerKubeconfig string

	mu       sync.Mutex
	managers []*Manager
}

// Install applies the generated RBAC and webhook configurations and builds the manager. Webhook calls fail until
// StartManager. Call Close before the cluster's Stop.
func (c *Cluster) Install() (*Installation, error) {
	i := &Installation{Cluster: c}
	var errs [4]error
	i.Webhooks, errs[0] = NewService()
	i.Feed, errs[1] = NewService()
	i.JWKS, errs[2] = NewService()
	i.Ledgers, errs[3] = NewService()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	i.FeedURL = "https://" + i.Feed.Address
	i.Issuer = "http://" + i.JWKS.Address
	err := c.Client.Create(context.Background(), &corev1.Namespace{Name: SystemNamespace})
	for _, file := range []string{
		"rbac/role.yaml", "rbac/status.yaml", "rbac/user_roles.yaml", "webhook/manifests.yaml",
	} {
		err = errors.Join(err, i.applyConfig(file))
	}
	if err != nil {
		return nil, err
	}
	if i.managerKubeconfig, err = c.CreateKubeconfig(SystemNamespace, "toolremit-manager"); err != nil {
		return nil, err
	}
	i.managerProgram, err = BuildProgramIn(c.directory, "./cmd/manager")
	return i, err
}

// StartInstallation starts a cluster and one manager with the given flags. Both stop when the test ends.
func StartInstallation(t T, flags ...string) *Installation {
	t.Helper()
	i, err := StartCluster(t).Install()
	requireNoError(t, err)
	t.Cleanup(i.Close)
	manager, err := i.StartManager(flags...)
	requireNoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the manager's log:\n%s", manager.ReadLog())
		}
	})
	return i
}

// Managers returns every replica that was started, including those that have exited.
func (i *Installation) Managers() []*Manager {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.managers)
}

// Close kills the managers and closes the Services.
func (i *Installation) Close() {
	for _, manager := range i.Managers() {
		manager.Kill()
	}
	for _, service := range []*Service{i.Webhooks, i.Feed, i.JWKS, i.Ledgers} {
		service.Close()
	}
}

func (i *Installation) applyConfig(file string) error {
	text, err := os.ReadFile(filepath.Join(FindModuleRoot(), "config", file))
	if err != nil {
		return err
	}
	objects, err := decodeManifests(string(text))
	for _, object := range objects {
		webhooks, _ := object.Object["webhooks"].([]any)
		for _, webhook := range webhooks {
			// The API server cannot reach a real Service, and a loaded machine needs the longest timeout.
			fields := webhook.(map[string]any)
			path, _, _ := unstructured.NestedString(fields, "clientConfig", "service", "path")
			fields["clientConfig"] = map[string]any{"url": "https://" + i.Webhooks.Address + path}
			fields["timeoutSeconds"] = 30
		}
		manifest, encodeErr := json.Marshal(object)
		_, applyErr := i.TryApply("", SystemNamespace, string(manifest))
		err = errors.Join(err, encodeErr, applyErr)
	}
	return err
}

// WaitForWebhooks waits until the API server can call the mutating and the validating webhook.
func (i *Installation) WaitForWebhooks() error { return pollUntil(i.checkPodInjection) }

func (i *Installation) checkPodInjection() error {
	pod := NewPod(SystemNamespace, "default")
	pod.Labels = map[string]string{v1alpha1.LabelAgent: "true"}
	if err := i.Client.Create(context.Background(), pod, client.DryRunAll); err != nil {
		return err
	}
	if len(pod.Spec.InitContainers) == 0 {
		return errors.New("the API server admitted an agent pod without injection; the webhooks are not active")
	}
	return nil
}
