package manager_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
	"toolremit.dev/toolremit/internal/testutil"
	"toolremit.dev/toolremit/internal/testutil/testenv"
)

// blockableBody is a response body whose reads block while lock is held.
type blockableBody struct {
	io.ReadCloser
	lock *sync.RWMutex
}

func (body blockableBody) Read(p []byte) (int, error) {
	byteCount, err := body.ReadCloser.Read(p)
	body.lock.RLock()
	defer body.lock.RUnlock()
	return byteCount, err
}

// startLaggingReplica starts a replica outside the Service. stall blocks its watches, but not its other requests.
func startLaggingReplica(t *testing.T, heartbeat string) (manager *testenv.Manager, stall func() (resume func())) {
	t.Helper()
	var stalled sync.RWMutex
	target, err := url.Parse(installation.Config.Host)
	testutil.RequireNoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(installation.Config)
	testutil.RequireNoError(t, err)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.URL.Query().Has("watch") {
			response.Body = blockableBody{response.Body, &stalled}
		}
		return nil
	}
	proxyServer := httptest.NewServer(proxy)
	t.Cleanup(proxyServer.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	testutil.RequireNoError(t, testenv.WriteKubeconfig(kubeconfig, &rest.Config{Host: proxyServer.URL}))
	manager, err = installation.LaunchManager(
		"--kubeconfig", kubeconfig, "--kubernetes-credentials", "--heartbeat-interval", heartbeat,
	)
	testutil.RequireNoError(t, err)
	t.Cleanup(manager.Kill)
	testenv.WaitUntil(t, manager.CheckReady)
	return manager, func() func() {
		stalled.Lock()
		resume := sync.OnceFunc(stalled.Unlock)
		t.Cleanup(resume)
		return resume
	}
}

func TestLaggingReplicaDoesNotRollBackSidecarPolicy(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	sidecar := tenant.startSidecar()
	sidecar.waitForPermissions("read")
	// The heartbeat interval is too long to detect the lag, so only the check of a new stream can.
	lagging, stall := startLaggingReplica(t, "30s")

	resume := stall()
	tenant.deleteObject("ToolPermission", "read")
	sidecar.waitForPermissions()
	sidecar.stop()
	restarted := startFeedClient(t, sidecar.Agent, lagging.Feed)
	restarted.waitForStale("behind the API server")

	resume()
	restarted.waitForPermissions()
	if slices.ContainsFunc(restarted.listSnapshots(), func(snapshot *feedapi.Snapshot) bool {
		return len(listGrantedPermissions(snapshot)) > 0
	}) {
		t.Error("a snapshot has the revoked permission, expected no permissions")
	}
}

func TestSidecarsDisconnectFromLaggingReplica(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, basePolicy)
	lagging, stall := startLaggingReplica(t, "1s")
	service := newService(t, lagging.Feed)
	sidecar := startFeedClient(t, installation.CreateDefaultAgent(t, tenant.name, "bot"), service.Address)
	sidecar.waitForPermissions("read")

	stall()
	service.AddEndpoint(replicas[0].Feed)
	tenant.deleteObject("ToolPermission", "read")
	sidecar.waitForPermissions()
}
