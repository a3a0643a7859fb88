package gateway

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar"
	"toolremit.dev/toolremit/internal/sidecar/feedclient"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

const (
	// maxPodsPerNamespace includes pods whose last records are still being sent to the ledger.
	maxPodsPerNamespace = 1000
	// maxTokensPerPod allows for the kubelet's rotation. A tenant can request any number of tokens for one pod.
	maxTokensPerPod = 4
)

type tokenDigest = [sha256.Size]byte

// acceptedToken is not reviewed again before its expiry, because the feed revokes a pod that ends.
type acceptedToken struct {
	instance *instance
	expiry   time.Time
}

// namespaceState exists while a namespace has an instance.
type namespaceState struct {
	budget        *memory.Budget
	instanceCount int
}

// instance serves one pod.
type instance struct {
	gatewayapi.Pod
	hosted *sidecar.Hosted
	source *feedclient.Client
	ledger *ledgerclient.Client
	// ctx ends when the instance is removed, which cancels its requests.
	ctx      context.Context
	cancel   context.CancelFunc
	requests sync.WaitGroup

	// These are guarded by the gateway's lock.
	tokens       []tokenDigest
	requestCount int
	lastUse      time.Time

	// Only runMaintenance accesses these.
	retainedBytes int64
	measuredAt    time.Time
}

// acquireKnownInstance returns the instance of an accepted token, or nil.
func (g *Gateway) acquireKnownInstance(digest tokenDigest) *instance {
	g.mu.Lock()
	defer g.mu.Unlock()
	token := g.tokens[digest]
	if !time.Now().Before(token.expiry) {
		return nil
	}
	token.instance.beginRequest()
	return token.instance
}

// acquireInstance returns the instance of pod, which it starts if there is none, and stores the pod's reviewed token.
func (g *Gateway) acquireInstance(pod gatewayapi.Pod, digest tokenDigest, expiry time.Time) (*instance, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	current := g.instances[pod.UID]
	if current != nil && current.Pod != pod {
		// The ServiceAccount has been recreated.
		g.removeInstanceLocked(current)
		current = nil
	}
	if current == nil {
		var err error
		if current, err = g.startInstance(pod); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(current.tokens, digest) {
		if len(current.tokens) == maxTokensPerPod {
			delete(g.tokens, current.tokens[0])
			current.tokens = slices.Delete(current.tokens, 0, 1)
		}
		current.tokens = append(current.tokens, digest)
		g.tokens[digest] = acceptedToken{instance: current, expiry: expiry}
	}
	current.beginRequest()
	return current, nil
}

func (i *instance) beginRequest() {
	i.requests.Add(1)
	i.requestCount++
}

func (g *Gateway) releaseInstance(i *instance) {
	g.mu.Lock()
	defer g.mu.Unlock()
	i.requestCount--
	i.lastUse = time.Now()
	i.requests.Done()
}

// startInstance creates and runs the instance of pod. The caller must hold g.mu.
func (g *Gateway) startInstance(pod gatewayapi.Pod) (_ *instance, err error) {
	namespace := g.namespaces[pod.Agent.Namespace]
	switch {
	case g.isStopping.Load():
		return nil, errStopping
	case namespace == nil:
		namespace = &namespaceState{budget: g.budget.NewChild(g.config.HeapLimit / 6)}
	case namespace.instanceCount >= maxPodsPerNamespace:
		return nil, fmt.Errorf("%w: it serves %d pods of the namespace %s", errLimitExceeded, maxPodsPerNamespace,
			pod.Agent.Namespace)
	}
	i := &instance{Pod: pod}
	i.ctx, i.cancel = context.WithCancel(context.Background()) //nolint:gosec // removeInstanceLocked calls it
	log := slog.With("agent", pod.Agent.String(), "pod", pod.Name)
	i.source, err = feedclient.New(feedclient.Config{
		URL: g.config.FeedURL, TokenFile: g.config.FeedTokenFile, CA: g.certificates.current.Load().ca,
		Pod: &pod, OnRevoked: func() { g.removeInstance(i) }, Log: log,
	})
	if err != nil {
		return nil, err
	}
	spoolDirectory, err := g.createSpoolDirectory(pod)
	if err == nil {
		i.ledger, err = g.newLedgerClient(pod, spoolDirectory, log)
	}
	if err != nil {
		return nil, err
	}
	i.hosted = sidecar.NewHosted(sidecar.Config{
		Source: i.source, Ledger: i.ledger, Session: pod.Name, UploadDirectory: g.config.StateDir,
	}, namespace.budget, g.deriveSessionKey(pod))
	namespace.instanceCount++
	g.namespaces[pod.Agent.Namespace] = namespace
	g.instances[pod.UID] = i
	g.activeSpools[spoolDirectory] = true
	instanceCount.Inc()
	g.running.Go(func() {
		i.run()
		g.closeSpool(i.ledger, spoolDirectory)
		g.mu.Lock()
		defer g.mu.Unlock()
		if namespace.instanceCount--; namespace.instanceCount == 0 {
			delete(g.namespaces, pod.Agent.Namespace)
		}
	})
	return i, nil
}

// deriveSessionKey returns a key that is the same on every replica, and for every pod of an agent.
func (g *Gateway) deriveSessionKey(pod gatewayapi.Pod) [32]byte {
	mac := hmac.New(sha256.New, g.seed)
	mac.Write(fmt.Appendf(nil, "mcp-session %q %q", pod.NamespaceUID, pod.Agent))
	return [32]byte(mac.Sum(nil))
}

// run receives policy and sends records until the instance is removed and its last call has ended.
func (i *instance) run() {
	ctx, stop := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	clients.Go(func() { _ = i.source.Run(ctx, i.hosted.Enforcer.ApplySnapshot) }) // It retries until ctx ends.
	clients.Go(func() { i.ledger.Run(ctx) })
	<-i.ctx.Done()
	i.hosted.Enforcer.Close()
	i.requests.Wait()
	i.hosted.Enforcer.Pending.CancelAll()
	i.hosted.Enforcer.FlushRecords()
	stop()
	clients.Wait()
}

func (i *instance) waitForSnapshot(ctx context.Context) error {
	changed := i.hosted.Enforcer.Changed()
	if i.hosted.Enforcer.IsLoaded() {
		return nil
	}
	select {
	case <-changed:
		return nil
	case <-time.After(snapshotTimeout):
	case <-ctx.Done():
	}
	return errors.Join(errors.New("the gateway has no policy for this pod"), i.source.CheckFreshness())
}

func (g *Gateway) removeInstance(i *instance) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.removeInstanceLocked(i)
}

// removeInstanceLocked cancels the requests of i. The pod's next request is authenticated again.
func (g *Gateway) removeInstanceLocked(i *instance) {
	if g.instances[i.UID] != i {
		return
	}
	delete(g.instances, i.UID)
	for _, digest := range i.tokens {
		delete(g.tokens, digest)
	}
	g.connections.clearConnectionOwner(i.UID)
	instanceCount.Dec()
	i.cancel()
}

func (g *Gateway) listInstances() []*instance {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.instances))
}

// closeEnforcers ends idle streams and waiting calls, and lets other calls finish.
func (g *Gateway) closeEnforcers() {
	g.isStopping.Store(true)
	for _, i := range g.listInstances() {
		i.hosted.Enforcer.Close()
	}
}

// stopInstances returns once the records of all instances are sent, or flushTimeout has passed.
func (g *Gateway) stopInstances() {
	g.isStopping.Store(true)
	for _, i := range g.listInstances() {
		g.removeInstance(i)
	}
	g.running.Wait()
}
