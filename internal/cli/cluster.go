package cli

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
)

// getClusterNamespace returns the value of -n, or else the namespace of the kubeconfig's context.
func (a *app) getClusterNamespace() (string, error) {
	namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace()
	if clientcmd.IsEmptyConfig(err) {
		return a.getFileNamespace(), nil
	}
	return namespace, err
}

// loadRESTConfig returns the user's connection settings. With no kubeconfig it fails, whereas kubectl
// would connect to localhost:8080.
func (a *app) loadRESTConfig() (*rest.Config, error) {
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	raw, err := a.kube.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, err
	}
	isUnconfigured := raw.CurrentContext == "" && *a.kube.Context == "" && *a.kube.ClusterName == "" &&
		*a.kube.APIServer == ""
	if isUnconfigured && config.Host == clientcmd.ClusterDefaults.Server {
		return nil, errors.New(
			"no cluster is configured; set KUBECONFIG or --context, or use the command's flags for files")
	}
	// Client-side rate limiting is disabled, as API Priority and Fairness suffices for an interactive command.
	config.QPS = -1
	return config, nil
}

// newClusterClient returns a client with the user's credentials, for the core, apps and Toolremit kinds.
func (a *app) newClusterClient() (client.WithWatch, error) {
	config, err := a.loadRESTConfig()
	if err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	scheme := runtime.NewScheme()
	err = errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}
