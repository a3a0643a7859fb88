package policycache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// writeAfterListReader reads from the API server, and calls write before it returns each list.
type writeAfterListReader struct {
	client.Reader
	write func()
}

func (r writeAfterListReader) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	defer r.write()
	return r.Reader.List(ctx, list, options...)
}

func TestFrequentSecretUpdatesDoNotBlockOtherNamespaces(t *testing.T) {
	cluster := testenv.StartCluster(t)
	secret := &corev1.Secret{
		Namespace: cluster.CreateNamespace(t), Name: "key",
		Labels: map[string]string{"toolremit.dev/credential": "true"},
	}
	informers, err := cache.New(
		cluster.Config,
		cache.Options{ByObject: map[client.Object]cache.ByObject{&corev1.Secret{}: {Label: credentialSelector}}},
	)
	if err = errors.Join(err, cluster.Client.Create(t.Context(), secret)); err != nil {
		t.Fatal(err)
	}
	watching, stopWatching := context.WithCancel(t.Context())
	defer stopWatching()
	stopped := make(chan error, 1)
	go func() { stopped <- informers.Start(watching) }()
	informers.WaitForCacheSync(t.Context())

	m := &PolicyCache{cache: informers}
	write := func() {
		secret.StringData = map[string]string{"token": secret.ResourceVersion}
		testutil.RequireNoError(t, cluster.Client.Update(t.Context(), secret))
		testenv.WaitUntil(t, func() error {
			cached := m.GetSecret(secret.Namespace, secret.Name)
			if watching.Err() == nil && (cached == nil || cached.ResourceVersion != secret.ResourceVersion) {
				return fmt.Errorf("the cache lacks version %s", secret.ResourceVersion)
			}
			return nil
		})
	}
	write()
	m.live = writeAfterListReader{cluster.Client, write}
	secrets := watchedKinds[slices.IndexFunc(watchedKinds, func(i watchedKind) bool {
		return i.kind.Kind == "Secret"
	})]
	if err := m.confirmKind(t.Context(), secrets, ""); err != nil {
		t.Errorf("with an up-to-date cache: got %v, expected no error", err)
	}

	stopWatching()
	<-stopped //nolint:errcheck // This only waits for the cache to stop.
	write()
	if err := m.confirmKind(t.Context(), secrets, ""); !errors.Is(err, ErrBehind) {
		t.Errorf("with a cache that has stalled: %v, expected %v", err, ErrBehind)
	}
}
