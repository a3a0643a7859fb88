package controller

import (
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/internal/policy"
)

// checkCacheStore keeps each namespace's check results from its previous reconciliation, because a check compiles
// CEL and schemas.
type checkCacheStore struct{ sync.Map }

// checkCache has the check results of the previous and the current reconciliation, keyed by the version of each
// check's inputs.
type checkCache struct {
	previous, current map[string]any
	// clusterVersion identifies the cluster objects, which are inputs of every check.
	clusterVersion string
}

func (m *checkCacheStore) takeCache(namespace string) checkCache {
	stored, _ := m.LoadAndDelete(namespace)
	last, _ := stored.(map[string]any)
	return checkCache{previous: last, current: map[string]any{}}
}

func (m *checkCacheStore) storeCache(namespace string, c checkCache) {
	if len(c.current) > 0 {
		m.Store(namespace, c.current)
	}
}

func (c checkCache) runCheck(
	object client.Object, inputVersion string, check func() []policy.Problem,
) validationResult {
	key := string(object.GetUID()) + inputVersion + c.clusterVersion
	return summarizeProblems(memoize(c, key, func() ([]policy.Problem, bool) {
		problems := check()
		// The message for a missing object suggests other names, which inputVersion does not cover.
		return problems, !slices.ContainsFunc(problems, func(problem policy.Problem) bool {
			return problem.Severity == policy.Unresolved
		})
	}))
}

// memoize returns the previous reconciliation's result for key, or else that of compute.
func memoize[T any](c checkCache, key string, compute func() (result T, isCacheable bool)) T {
	result, isCacheable := c.previous[key].(T)
	if !isCacheable {
		result, isCacheable = compute()
	}
	if isCacheable {
		c.current[key] = result
	}
	return result
}
