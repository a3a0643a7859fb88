package certrotation

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"toolremit.dev/toolremit/internal/shared/pki"
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=create,namespace=toolremit-system
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;update,resourceNames=toolremit-ca;toolremit-signing-keys;toolremit-ledger-tls;toolremit-ledger-key;toolremit-gateway-tls;toolremit-gateway-key,namespace=toolremit-system

// The Secrets in the manager's namespace.
const (
	caSecret          = "toolremit-ca"
	signingKeysSecret = "toolremit-signing-keys"
	ledgerSecret      = "toolremit-ledger-tls"
	seedSecret        = "toolremit-ledger-key"
	gatewaySecret     = "toolremit-gateway-tls"
	gatewaySeedSecret = "toolremit-gateway-key"

	signingKeysDataKey = "keys.json"
	caDataKey          = "ca.crt"
	// annotationRotate, on the CA's or the keys' Secret, forces a rotation, which removes it.
	annotationRotate = "toolremit.dev/rotate"
)

// createOrUpdateSecret creates or updates the Secret name, and writes nothing if mutate leaves it unchanged.
func (r *Rotator) createOrUpdateSecret(
	ctx context.Context, name string, mutate func(secret *corev1.Secret, forceRotation bool) error,
) error {
	isWriteConflict := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultBackoff, isWriteConflict, func() error {
		secret := &corev1.Secret{Namespace: r.config.Namespace, Name: name}
		result, err := controllerutil.CreateOrUpdate(ctx, r.config.Client, secret, func() error {
			_, forceRotation := secret.Annotations[annotationRotate]
			delete(secret.Annotations, annotationRotate)
			secret.Labels = labels.Merge(secret.Labels, r.config.Labels)
			return mutate(secret, forceRotation)
		})
		if err == nil && result != controllerutil.OperationResultNone {
			r.config.Log.Info("Wrote a Secret", "name", name)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the Secret %s/%s: %w", r.config.Namespace, name, err)
	}
	return nil
}

func (r *Rotator) syncSigningKeys(ctx context.Context) error {
	var keys *pki.SigningKeys
	now := time.Now()
	err := r.createOrUpdateSecret(ctx, signingKeysSecret, func(secret *corev1.Secret, forceRotation bool) (err error) {
		if len(secret.Data) == 0 {
			keys, err = pki.NewSigningKeys(now)
		} else if keys, err = pki.ParseSigningKeys(secret.Data[signingKeysDataKey]); err == nil {
			keys, err = keys.Rotate(now, forceRotation)
		}
		if err != nil {
			return err
		}
		secret.Data = map[string][]byte{}
		secret.Data[signingKeysDataKey], err = keys.Marshal()
		return err
	})
	if err != nil {
		return err
	}
	if last := r.keys.Swap(keys); last != nil && last.KeyID(now) != keys.KeyID(now) {
		r.OnChange()
	}
	return nil
}

// syncSeed generates the key in the Secret name once: the ledger's checkpoints and the gateway's session IDs would not
// verify with another key.
func (r *Rotator) syncSeed(ctx context.Context, name string) error {
	return r.createOrUpdateSecret(ctx, name, func(secret *corev1.Secret, _ bool) (err error) {
		if len(secret.Data) == 0 {
			secret.Data = map[string][]byte{"seed": make([]byte, ed25519.SeedSize)}
			_, err = rand.Read(secret.Data["seed"])
		}
		return err
	})
}

func (r *Rotator) syncCertificates(ctx context.Context) error {
	var authority *pki.Authority
	now := time.Now()
	err := r.createOrUpdateSecret(ctx, caSecret, func(secret *corev1.Secret, forceRotation bool) (err error) {
		switch {
		case len(secret.Data) > 0:
			if authority, err = pki.ParseAuthority(secret.Data); err == nil {
				authority, err = authority.Rotate(now, forceRotation)
			}
		case r.authority != nil:
			// The Secret was deleted. Cross-signing the new root with the one in memory keeps every pod working.
			authority, err = r.authority.Replace(now)
		default:
			authority, err = pki.NewAuthority(now)
		}
		if err == nil {
			secret.Data, err = authority.Marshal()
		}
		return err
	})
	if err != nil {
		return err
	}
	r.authority = authority
	// A replica's own key never leaves its memory.
	pair, err := authority.Renew(r.servingPair, r.config.ManagerHosts, now)
	if err != nil {
		return err
	}
	return errors.Join(
		r.setCertificateAndRoots(pair, authority.EncodeBundle()), r.syncCABundles(ctx, authority.EncodeBundle()),
		r.syncCertificate(ctx, ledgerSecret, r.config.LedgerHosts, now),
		r.syncCertificate(ctx, gatewaySecret, r.config.GatewayHosts, now),
	)
}

// syncCertificate keeps a certificate for hosts in the Secret name. It does nothing if hosts is empty.
func (r *Rotator) syncCertificate(ctx context.Context, name string, hosts []string, now time.Time) error {
	if len(hosts) == 0 {
		return nil
	}
	return r.createOrUpdateSecret(ctx, name, func(secret *corev1.Secret, _ bool) error {
		// Replicas with different flags, as in a rollout, would replace each other's certificate indefinitely.
		if len(secret.Data) > 0 && !r.IsLeader() {
			return nil
		}
		current := pki.KeyPair{Certificate: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
		pair, err := r.authority.Renew(current, hosts, now)
		if secret.Type == "" {
			secret.Type = corev1.SecretTypeTLS
		}
		secret.Data = map[string][]byte{
			corev1.TLSCertKey: pair.Certificate, corev1.TLSPrivateKeyKey: pair.Key,
			caDataKey: r.authority.EncodeBundle(),
		}
		return err
	})
}
