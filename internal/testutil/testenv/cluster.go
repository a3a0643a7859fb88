package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// Cluster is a real kube-apiserver and etcd, with Toolremit's CRDs installed and RBAC enabled. It has no kubelet,
// and no controller that collects garbage or creates default ServiceAccounts.
type Cluster struct {
	// Config, Client and the file Kubeconfig act as a cluster administrator. Client has no cache.
	Config     *rest.Config
	Client     client.Client
	Kubeconfig string

	env       *envtest.Environment
	directory string
}

// Option changes the API server before it starts.
type Option func(*envtest.APIServer)

// WithServiceAccountAdmission makes the API server require and mount ServiceAccounts, as in a production cluster.
func WithServiceAccountAdmission(server *envtest.APIServer) {
	server.Configure().Disable("disable-admission-plugins")
}

// NewCluster starts a cluster for TestMain to share and to Stop. It needs KUBEBUILDER_ASSETS.
func NewCluster(options ...Option) (*Cluster, error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, errors.New("KUBEBUILDER_ASSETS must name a directory with kube-apiserver, etcd and kubectl; " +
			"`make test` sets it")
	}
	log.SetLogger(logr.Discard())
	directory, err := os.MkdirTemp("", "toolremit-cluster-")
	if err != nil {
		return nil, err
	}
	environment := &envtest.Environment{
		CRDInstallOptions: envtest.CRDInstallOptions{
			Paths:   []string{filepath.Join(FindModuleRoot(), "config/crd/bases")},
			MaxTime: waitTimeout,
		},
		ErrorIfCRDPathMissing:    true,
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: waitTimeout,
		ControlPlaneStopTimeout:  waitTimeout,
	}
	c := &Cluster{Kubeconfig: filepath.Join(directory, "kubeconfig"), env: environment, directory: directory}
	// With a fixed CertDir, the API server keeps its keys across a restart.
	c.env.ControlPlane.GetAPIServer().CertDir = directory
	c.env.ControlPlane.GetAPIServer().Configure().Set("shutdown-watch-termination-grace-period", "1s")
	for _, option := range options {
		option(c.env.ControlPlane.GetAPIServer())
	}
	if err := c.start(); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start() (err error) {
	if c.Config, err = c.env.Start(); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	if c.Client, err = client.New(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	return os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600)
}

// Stop stops the cluster and removes its files.
func (c *Cluster) Stop() error { return errors.Join(c.env.Stop(), os.RemoveAll(c.directory)) }

// StopAPIServer simulates an outage, which lasts until StartAPIServer.
func (c *Cluster) StopAPIServer() error { return c.env.ControlPlane.GetAPIServer().Stop() }

// StartAPIServer starts the API server again, on the same address and data.
func (c *Cluster) StartAPIServer() error { return c.env.ControlPlane.GetAPIServer().Start() }

// StartCluster starts a cluster that stops when the test ends.
func StartCluster(t T, options ...Option) *Cluster {
	t.Helper()
	c, err := NewCluster(options...)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, c.Stop()) })
	return c
}

// CreateNamespace creates a namespace with a generated name, and returns the name.
func (c *Cluster) CreateNamespace(t T) string {
	t.Helper()
	namespace := &corev1.Namespace{GenerateName: "test-"}
	requireNoError(t, c.Client.Create(context.Background(), namespace))
	return namespace.Name
}

// RunKubectl runs kubectl as an administrator, and returns its combined output. Pass --as to impersonate a user.
func (c *Cluster) RunKubectl(stdin string, args ...string) (string, error) {
	args = append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", filepath.Join(c.directory, "cache")}, args...)
	command := exec.Command(filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"), args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl: %w: %s", err, bytes.TrimSpace(output))
	}
	return string(output), err
}

// NewPod returns a pod without the agent label. It does not create the pod.
func NewPod(namespace, serviceAccount string) *corev1.Pod {
	return &corev1.Pod{
		Namespace: namespace, GenerateName: "agent-",
		Spec: corev1.PodSpec{
			ServiceAccountName: serviceAccount,
			Containers:         []corev1.Container{{Name: "agent", Image: "localhost/agent"}},
		},
	}
}

// CreatePodToken returns a token for audience that is bound to pod, as the kubelet would project it.
// It creates the pod's ServiceAccount if that is missing.
func (c *Cluster) CreatePodToken(t T, pod *corev1.Pod, audience string) string {
	t.Helper()
	account := &corev1.ServiceAccount{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}
	requireNoError(t, client.IgnoreAlreadyExists(c.Client.Create(context.Background(), account)))
	podReference := &authenticationv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod.Name, UID: pod.UID}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}, BoundObjectRef: podReference},
	}
	requireNoError(t, c.Client.SubResource("token").Create(context.Background(), account, request))
	return request.Status.Token
}
