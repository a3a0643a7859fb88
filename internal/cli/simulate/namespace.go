package simulate

import (
	"sync"
	"time"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// namespaceIndex indexes a namespace's objects as the manager does, so that each agent is compiled from
// exactly the objects that its sidecar would receive.
type namespaceIndex struct {
	objects     policy.Objects
	index       *snapshot.Index
	getCatalogs func() *policy.Policy
}

func newNamespaceIndex(objects policy.Objects) *namespaceIndex {
	return &namespaceIndex{
		objects: objects, index: snapshot.NewIndex(objects),
		getCatalogs: sync.OnceValue(func() *policy.Policy {
			return policy.Compile(policy.Agent{}, policy.Objects{Servers: objects.Servers})
		}),
	}
}

func (n *namespaceIndex) compileAgent(id policy.Agent, now time.Time) *Agent {
	objects := n.index.ForServiceAccount(id.ServiceAccount)
	objects.Time = now
	compiled := policy.Compile(id, objects)
	return &Agent{Policy: compiled, ID: id, Objects: n.objects, namespace: n, verifiers: compiled.Verifiers()}
}
