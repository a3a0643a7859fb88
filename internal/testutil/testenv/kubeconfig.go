package testenv

import (
	"context"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// CreateKubeconfig writes a kubeconfig that acts as an existing ServiceAccount, and returns its path.
func (c *Cluster) CreateKubeconfig(namespace, serviceAccount string) (string, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 3600))},
	}
	account := &corev1.ServiceAccount{Namespace: namespace, Name: serviceAccount}
	if err := c.Client.SubResource("token").Create(context.Background(), account, request); err != nil {
		return "", err
	}
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = request.Status.Token
	path := filepath.Join(c.directory, namespace+"."+serviceAccount+".kubeconfig")
	return path, WriteKubeconfig(path, config)
}

// WriteKubeconfig writes a kubeconfig with the host, CA and bearer token of config to path.
func WriteKubeconfig(path string, config *rest.Config) error {
	cluster := &clientcmdapi.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path)
}
