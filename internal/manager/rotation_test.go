package manager_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/pki"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

func getSystemSecret(t *testing.T, name string) *corev1.Secret {
	t.Helper()
	var secret corev1.Secret
	testutil.RequireNoError(
		t,
		client.IgnoreNotFound(installation.Client.Get(
			t.Context(), client.ObjectKey{Namespace: testenv.SystemNamespace, Name: name}, &secret,
		)),
	)
	return &secret
}

func forceRotation(t *testing.T, name string) {
	t.Helper()
	runKubectl(t, "annotate", "secret", name, "-n", testenv.SystemNamespace, "toolremit.dev/rotate=now")
}

func checkHandshake(address string, config *tls.Config) error {
	conn, err := tls.Dial("tcp", address, config)
	if err == nil {
		conn.Close()
	}
	return err
}

// waitForNewRoot waits for a root other than old to be in use everywhere, and returns it.
func waitForNewRoot(t *testing.T, old []byte) (root []byte) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		var mutating admissionv1.MutatingWebhookConfiguration
		var validating admissionv1.ValidatingWebhookConfiguration
		key := client.ObjectKey{Name: "toolremit"}
		testutil.RequireNoError(t, errors.Join(
			installation.Client.Get(t.Context(), key, &mutating),
			installation.Client.Get(t.Context(), key, &validating),
		))
		if root = getSystemSecret(t, "toolremit-ca").Data["root.crt"]; len(root) == 0 || bytes.Equal(root, old) {
			return errors.New("the root is the same")
		}
		for _, bundle := range [][]byte{
			mutating.Webhooks[0].ClientConfig.CABundle, validating.Webhooks[1].ClientConfig.CABundle,
			getSystemSecret(t, "toolremit-ledger-tls").Data["ca.crt"],
		} {
			if !bytes.Contains(bundle, root) {
				return errors.New("a bundle lacks the new root")
			}
		}
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(root)
		return errors.Join(checkHandshake(replicas[0].Feed, config), checkHandshake(replicas[1].Webhooks, config))
	})
	return root
}

func TestRotatingTheCA(t *testing.T) {
	tenant := newTenant(t, basePolicy)
	sidecar, unstarted := tenant.startSidecar(), installation.CreateDefaultAgent(t, tenant.name, "bot")
	sidecar.waitForPermissions("read")
	stop := startTokenRequestLoop(t, sidecar)
	seed := getSystemSecret(t, "toolremit-ledger-key").Data["seed"]
	first := getSystemSecret(t, "toolremit-ca").Data["root.crt"]

	forceRotation(t, "toolremit-ca")
	installation.Webhooks.CloseConnections()
	installation.Feed.CloseConnections()
	second := waitForNewRoot(t, first)
	ca := installation.CreateDefaultAgent(t, tenant.name, "bot").Env[podconfig.EnvCA]
	if !strings.Contains(ca, string(first)) || !strings.Contains(ca, string(second)) {
		t.Error("a new pod's CA bundle lacks a root, expected both roots during the overlap")
	}

	// Deleting the Secret leaves no overlap.
	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), getSystemSecret(t, "toolremit-ca")))
	third := waitForNewRoot(t, second)
	waitForTrustedRoots(t, sidecar, third)
	installation.Webhooks.CloseConnections()
	testutil.RequireNoError(t, installation.WaitForWebhooks())
	stop()

	ledger := getSystemSecret(t, "toolremit-ledger-tls")
	certificate, err := tls.X509KeyPair(ledger.Data["tls.crt"], ledger.Data["tls.key"])
	testutil.RequireNoError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	testutil.RequireNoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.(*tls.Conn).Handshake()
			conn.Close()
		}
	}()
	for host, trusted := range map[string]bool{
		"toolremit-ledger.toolremit-system.svc.cluster.local": true, "toolremit-manager.toolremit-system.svc": false,
	} {
		config := sidecar.TLSConfig()
		config.ServerName = host
		if err := checkHandshake(listener.Addr().String(), config); trusted != (err == nil) {
			t.Errorf("the ledger's certificate as %s: %v, expected trusted to be %t", host, err, trusted)
		}
	}

	sidecar.stop()
	startFeedClient(t, sidecar.Agent, installation.Feed.Address).waitForPermissions("read")
	startFeedClient(t, unstarted, installation.Feed.Address).waitForPermissions("read")
	if len(seed) != 32 || !bytes.Equal(seed, getSystemSecret(t, "toolremit-ledger-key").Data["seed"]) {
		t.Error("the ledger's checkpoint key changed, expected the same 32-byte seed")
	}
}

func waitForTrustedRoots(t *testing.T, sidecar *testSidecar, roots []byte) {
	t.Helper()
	testenv.WaitUntil(t, func() error {
		if stored, _ := os.ReadFile(filepath.Join(sidecar.StateDir, "feed-ca.crt")); !bytes.Equal(stored, roots) {
			return errors.New("the sidecar does not trust just the new roots")
		}
		return nil
	})
}

func TestRotatingTheSigningKeys(t *testing.T) {
	const name = "toolremit-signing-keys"
	tenant := newTenant(t, basePolicy)
	sidecar := tenant.startSidecar()
	old := sidecar.waitForPermissions("read").Credentials["read"].Value
	oldUserToken, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
	testutil.RequireNoError(t, err)
	waitForKeyCount := func(expected int) {
		t.Helper()
		testenv.WaitUntil(t, func() error {
			first, err := testenv.GetBody("http://" + replicas[0].JWKS + pki.JWKSPath)
			second, _ := testenv.GetBody("http://" + replicas[1].JWKS + pki.JWKSPath)
			if first != second || strings.Count(first, `"kid"`) != expected {
				return fmt.Errorf(
					"the replicas publish %s and %s (%w), expected the same %d keys", first, second, err, expected,
				)
			}
			return nil
		})
	}
	waitForNewTokens := func(old, oldUserToken string) (string, string) {
		t.Helper()
		agentToken := sidecar.waitForSnapshot("a new token", func(snapshot *feedapi.Snapshot) bool {
			return getTokenHeader(snapshot.Credentials["read"].Value) != getTokenHeader(old)
		}).Credentials["read"]
		userToken, err := sidecar.IssueUserToken(t.Context(), "read", testUser)
		testutil.RequireNoError(t, err)
		if getTokenHeader(userToken.Value) == getTokenHeader(oldUserToken) {
			t.Error("the user's token is signed by the old key, expected the new key")
		}
		return agentToken.Value, userToken.Value
	}
	assertValidity := func(valid bool, tokens ...string) {
		t.Helper()
		for _, token := range tokens {
			if _, err := verifyToken(t, token); valid != (err == nil) {
				t.Errorf("verifyToken returned %v, expected valid to be %v", err, valid)
			}
		}
	}

	forceRotation(t, name)
	waitForKeyCount(2)
	if _, isAnnotated := getSystemSecret(t, name).Annotations["toolremit.dev/rotate"]; isAnnotated {
		t.Error("the Secret still has toolremit.dev/rotate, expected the annotation to be removed")
	}

	// A rotation that is backdated by 5 minutes replaces the wait until the new key is active.
	stored := getSystemSecret(t, name)
	keys, err := pki.ParseSigningKeys(stored.Data["keys.json"])
	testutil.RequireNoError(t, err)
	keys, err = keys.Rotate(time.Now().Add(-5*time.Minute), true)
	testutil.RequireNoError(t, err)
	stored.Data["keys.json"], err = keys.Marshal()
	testutil.RequireNoError(t, errors.Join(err, installation.Client.Update(t.Context(), stored)))
	next, nextUserToken := waitForNewTokens(old, oldUserToken.Value)
	waitForKeyCount(2)
	assertValidity(true, old, oldUserToken.Value, next, nextUserToken)

	testutil.RequireNoError(t, installation.Client.Delete(t.Context(), stored))
	last, lastUserToken := waitForNewTokens(next, nextUserToken)
	waitForKeyCount(1)
	assertValidity(false, old, next, nextUserToken)
	assertValidity(true, last, lastUserToken)
}

// getTokenHeader returns a token's header, which names its key.
func getTokenHeader(token string) string {
	header, _, _ := strings.Cut(token, ".")
	return header
}

func TestExternalCertificatesAreRequiredAndReloaded(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	writeCertificates := func() []byte {
		authority, err := pki.NewAuthority(time.Now())
		testutil.RequireNoError(t, err)
		pair, err := authority.Renew(pki.KeyPair{}, []string{"127.0.0.1"}, time.Now())
		testutil.RequireNoError(t, err)
		for name, content := range map[string][]byte{
			"tls.crt": pair.Certificate, "tls.key": pair.Key, "ca.crt": authority.EncodeBundle(),
		} {
			testutil.RequireNoError(t, os.WriteFile(filepath.Join(directory, name), content, 0o600))
		}
		return authority.EncodeBundle()
	}
	manager, err := installation.LaunchManager(append([]string{"--cert-dir", directory}, managerFlags...)...)
	testutil.RequireNoError(t, err)
	defer manager.Kill()
	testenv.WaitUntil(t, func() error {
		if err := manager.CheckReady(); err == nil || !strings.Contains(err.Error(), "tls.key") {
			return fmt.Errorf("with no files, /readyz returns %w", err)
		}
		return nil
	})

	tenant := newTenant(t, basePolicy)
	agent := installation.CreateDefaultAgent(t, tenant.name, "bot")
	agent.Env[podconfig.EnvCA] = string(writeCertificates())
	testenv.WaitUntil(t, manager.CheckReady)
	sidecar := startFeedClient(t, agent, manager.Feed)
	sidecar.waitForPermissions("read")

	// The new root is not cross-signed, so the restarted sidecar depends on the roots in its state directory.
	waitForTrustedRoots(t, sidecar, writeCertificates())
	sidecar.stop()
	startFeedClient(t, agent, manager.Feed).waitForPermissions("read")
}
