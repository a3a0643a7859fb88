package ledger

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"io/fs"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"toolremit.dev/toolremit/internal/ledger/store"
)

// The ledger cannot create Secrets: one of the type service-account-token would give it the manager's token.
// +kubebuilder:rbac:groups="",namespace=toolremit-system,resources=secrets,resourceNames=toolremit-ledger-tls;toolremit-ledger-key,verbs=get
// +kubebuilder:rbac:groups="",namespace=toolremit-system,resources=configmaps,verbs=create
// +kubebuilder:rbac:groups="",namespace=toolremit-system,resources=configmaps,resourceNames=toolremit-ledger-checkpoints,verbs=get;update

const (
	tlsSecret           = "toolremit-ledger-tls"
	keySecret           = "toolremit-ledger-key"
	seedKey             = "seed"
	checkpointConfigMap = "toolremit-ledger-checkpoints"
	checkpointDataKey   = "checkpoints.json"
)

// systemObjects accesses the Secrets and the checkpoint ConfigMap in the ledger's own namespace.
type systemObjects struct {
	api         client.Client
	namespace   string
	certificate atomic.Pointer[tls.Certificate]
}

func (h *systemObjects) getSecretData(ctx context.Context, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	err := h.api.Get(ctx, client.ObjectKey{Namespace: h.namespace, Name: name}, &secret)
	return secret.Data, err
}

func (h *systemObjects) loadSigningKey(ctx context.Context) (ed25519.PrivateKey, error) {
	data, err := h.getSecretData(ctx, keySecret)
	if err != nil {
		return nil, err
	}
	return store.KeyFromSeed(data[seedKey])
}

func (h *systemObjects) loadCertificate(ctx context.Context) error {
	data, err := h.getSecretData(ctx, tlsSecret)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return fmt.Errorf("the Secret %s: %w", tlsSecret, err)
	}
	h.certificate.Store(&pair)
	return nil
}

func (h *systemObjects) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return h.certificate.Load(), nil
}

// String implements store.CheckpointStore.
func (h *systemObjects) String() string {
	return "the ConfigMap " + h.namespace + "/" + checkpointConfigMap
}

// Load implements store.CheckpointStore.
func (h *systemObjects) Load(ctx context.Context) ([]byte, error) {
	var checkpoints corev1.ConfigMap
	err := h.api.Get(ctx, client.ObjectKey{Namespace: h.namespace, Name: checkpointConfigMap}, &checkpoints)
	if apierrors.IsNotFound(err) {
		return nil, fs.ErrNotExist
	}
	return []byte(checkpoints.Data[checkpointDataKey]), err
}

// Save implements store.CheckpointStore.
func (h *systemObjects) Save(ctx context.Context, data []byte) error {
	checkpoints := &corev1.ConfigMap{Namespace: h.namespace, Name: checkpointConfigMap}
	_, err := controllerutil.CreateOrUpdate(ctx, h.api, checkpoints, func() error {
		checkpoints.Data = map[string]string{checkpointDataKey: string(data)}
		return nil
	})
	return err
}
