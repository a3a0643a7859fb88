package gateway

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/testutil"
)

func TestEvictionTakesTheLargestPodsOfTheLargestNamespace(t *testing.T) {
	var instances []*instance
	for namespace, sizes := range map[string][]int64{"many": {10, 11, 12, 13, 14, 15}, "one": {40}, "small": {1, 2}} {
		for _, size := range sizes {
			instances = append(instances, &instance{Agent: policy.Agent{Namespace: namespace}, retainedBytes: size})
		}
	}
	testutil.AssertEqual(t, "evictions at the limit", 0, len(selectEvictions(instances, 118)))
	var evicted []string
	for _, i := range selectEvictions(instances, 90) {
		evicted = append(evicted, fmt.Sprint(i.Agent.Namespace, " ", i.retainedBytes))
	}
	testutil.AssertEqual(t, "evicted", []string{"many 15", "many 14"}, evicted)
}

func TestUploadsOfOneNamespaceLeaveQuotaForOthers(t *testing.T) {
	uploads := newQuota(10, 15)
	upload := func(namespace string, size int) (*meteredBody, bool) {
		content := io.NopCloser(strings.NewReader(strings.Repeat("x", size)))
		body := &meteredBody{ReadCloser: content, quota: uploads, namespace: namespace}
		_, err := io.ReadAll(body)
		return body, !errors.Is(err, errLimitExceeded)
	}
	first, isFirstRead := upload("busy", 10)
	_, isSecondRead := upload("busy", 1)
	_, isOtherRead := upload("other", 5)
	_, isBeyondTotalRead := upload("third", 1)
	first.releaseQuota()
	_, isLaterRead := upload("busy", 10)
	testutil.AssertEqual(t, "uploads that were read", []bool{true, false, true, false, true},
		[]bool{isFirstRead, isSecondRead, isOtherRead, isBeyondTotalRead, isLaterRead})
}

// closeRecorder is a connection that only records whether it was closed.
type closeRecorder struct {
	net.Conn
	isClosed bool
}

func (c *closeRecorder) Close() error {
	c.isClosed = true
	return nil
}

func TestConnectionsOfOneClientCloseNoOtherPodsConnection(t *testing.T) {
	tracker := newConnectionTracker()
	connect := func(owner string) *closeRecorder {
		conn := new(closeRecorder)
		if ctx := tracker.registerConnection(t.Context(), conn); owner != "" {
			tracker.setOwner(ctx, owner)
		}
		return conn
	}
	quiet, oldestAnonymous, oldestOfBusy := connect("quiet"), connect(""), connect("busy")
	for range maxAnonymousConnections {
		connect("busy")
		connect("")
	}
	testutil.AssertEqual(t, "closed", []bool{false, true, true},
		[]bool{quiet.isClosed, oldestAnonymous.isClosed, oldestOfBusy.isClosed})
	tracker.handleStateChange(quiet, http.StateClosed)
	testutil.AssertEqual(t, "open connections", []int{0, maxConnectionsPerPod, maxAnonymousConnections},
		[]int{tracker.countConnections("quiet"), tracker.countConnections("busy"), tracker.countConnections("")})
}
