package certrotation

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/webhook"
)

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=get;list;watch;patch,resourceNames=toolremit

// webhooksName is the name of both webhook configurations.
const webhooksName = "toolremit"

// syncCABundles sets the caBundle of every webhook to roots.
func (r *Rotator) syncCABundles(ctx context.Context, roots []byte) error {
	setCABundle := func(_ string, config *admissionv1.WebhookClientConfig) { config.CABundle = roots }
	return errors.Join(
		r.updateWebhooks(ctx, &admissionv1.MutatingWebhookConfiguration{}, setCABundle),
		r.updateWebhooks(ctx, &admissionv1.ValidatingWebhookConfiguration{}, setCABundle),
	)
}

// syncWarningsPath reads the secret path of the warnings webhook, and generates one if it has none. Only the
// webhook configuration stores the path: the chart omits it, as it does caBundle.
func (r *Rotator) syncWarningsPath(ctx context.Context) error {
	var path string
	ensureSecretPath := func(current string) string {
		path = current
		if !strings.HasPrefix(path, webhook.WarningsPrefix) {
			// Each segment of a Service's path must be valid as a DNS name.
			path = webhook.WarningsPrefix + strings.ToLower(rand.Text())
		}
		return path
	}
	setPath := func(name string, config *admissionv1.WebhookClientConfig) {
		if name != webhook.WarningsName {
			return
		}
		if config.Service != nil {
			config.Service.Path = new(ensureSecretPath(ptr.Deref(config.Service.Path, "")))
		} else if address, err := url.Parse(ptr.Deref(config.URL, "")); err == nil {
			address.Path = ensureSecretPath(address.Path)
			config.URL = new(address.String())
		}
	}
	err := r.updateWebhooks(ctx, &admissionv1.ValidatingWebhookConfiguration{}, setPath)
	if err == nil {
		r.warningsPath.Store(&path)
	}
	return err
}

// GetWarningsPath returns the secret path of the warnings webhook, or "" if it has none yet.
func (r *Rotator) GetWarningsPath() string { return ptr.Deref(r.warningsPath.Load(), "") }

// updateWebhooks applies mutate to each webhook in the configuration of that kind. A missing configuration is
// skipped: its creation triggers another sync.
func (r *Rotator) updateWebhooks(
	ctx context.Context, kind client.Object, mutate func(name string, config *admissionv1.WebhookClientConfig),
) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		stored := kind.DeepCopyObject().(client.Object)
		if err := r.config.Client.Get(ctx, client.ObjectKey{Name: webhooksName}, stored); err != nil {
			return client.IgnoreNotFound(err)
		}
		object := stored.DeepCopyObject().(client.Object)
		switch object := object.(type) {
		case *admissionv1.MutatingWebhookConfiguration:
			for i, hook := range object.Webhooks {
				mutate(hook.Name, &object.Webhooks[i].ClientConfig)
			}
		case *admissionv1.ValidatingWebhookConfiguration:
			for i, hook := range object.Webhooks {
				mutate(hook.Name, &object.Webhooks[i].ClientConfig)
			}
		}
		if equality.Semantic.DeepEqual(object, stored) {
			return nil
		}
		// A strategic merge patch has only the changed fields, and keeps fields that are newer than the manager.
		patch := client.StrategicMergeFrom(stored, client.MergeFromWithOptimisticLock{})
		return r.config.Client.Patch(ctx, object, patch)
	})
}
