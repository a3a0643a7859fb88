package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// idleTimeout is how long an instance is retained after its last request.
	idleTimeout = time.Hour
	// measureInterval is how often the retained memory is compared with its limit.
	measureInterval = time.Second
	// reloadInterval is how often the certificates are read, and abandoned spools are flushed.
	reloadInterval = 30 * time.Second
	// instanceBytes and connectionBytes are the estimated sizes of an idle instance and of a connection.
	instanceBytes   = 96 << 10
	connectionBytes = 48 << 10
)

func (g *Gateway) runMaintenance(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	runPeriodically := func(interval time.Duration, task func()) {
		tasks.Go(func() {
			for ticks := time.Tick(interval); ctx.Err() == nil; {
				task()
				select {
				case <-ticks:
				case <-ctx.Done():
				}
			}
		})
	}
	runPeriodically(measureInterval, g.evictInstances)
	runPeriodically(reloadInterval, func() { g.flushAbandonedSpools(ctx) })
	runPeriodically(reloadInterval, func() {
		if err := g.certificates.reloadFiles(); err != nil {
			slog.Warn("keeping the current certificate", "error", err)
		}
	})
}

// evictInstances removes idle instances, and as many others as keep the retained memory within its limit.
func (g *Gateway) evictInstances() {
	var instances []*instance
	for _, i := range g.listInstances() {
		g.mu.Lock()
		isBusy, lastUse := i.requestCount > 0, i.lastUse
		if !isBusy && time.Since(lastUse) > idleTimeout {
			g.removeInstanceLocked(i)
		}
		g.mu.Unlock()
		if isBusy || !lastUse.Before(i.measuredAt) {
			i.measuredAt = time.Now()
			i.retainedBytes = instanceBytes + i.hosted.EstimateRetainedBytes() +
				int64(g.connections.countConnections(i.UID))*connectionBytes
		}
		if i.ctx.Err() == nil {
			instances = append(instances, i)
		}
	}
	for _, i := range selectEvictions(instances, g.config.HeapLimit/3) {
		slog.Warn("dropping a pod's state to free memory; raise the gateway's memory limit if this recurs",
			"agent", i.Agent.String(), "pod", i.Name, "bytes", i.retainedBytes)
		evictions.Inc()
		g.removeInstance(i)
	}
}

// selectEvictions returns the instances without which the others retain at most limit bytes. Each is the largest
// instance of the namespace that then retains the most, so a namespace cannot evict one that uses less.
func selectEvictions(instances []*instance, limit int64) (evicted []*instance) {
	var totalBytes int64
	bytesByNamespace := map[string]int64{}
	for _, i := range instances {
		totalBytes += i.retainedBytes
		bytesByNamespace[i.Agent.Namespace] += i.retainedBytes
	}
	if totalBytes <= limit {
		return nil
	}
	slices.SortFunc(instances, func(a, b *instance) int { return cmp.Compare(b.retainedBytes, a.retainedBytes) })
	namespaces := slices.Collect(maps.Keys(bytesByNamespace))
	for totalBytes > limit {
		largest := slices.MaxFunc(namespaces, func(a, b string) int {
			return cmp.Compare(bytesByNamespace[a], bytesByNamespace[b])
		})
		index := slices.IndexFunc(instances, func(i *instance) bool { return i.Agent.Namespace == largest })
		evicted = append(evicted, instances[index])
		totalBytes -= instances[index].retainedBytes
		bytesByNamespace[largest] -= instances[index].retainedBytes
		instances = slices.Delete(instances, index, index+1)
	}
	return evicted
}
