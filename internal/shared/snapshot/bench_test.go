package snapshot_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"toolremit.dev/toolremit/internal/policy"
	"toolremit.dev/toolremit/internal/shared/snapshot"
)

// BenchmarkThousandAgents times what one change costs the feed in a namespace of 1,000 roles: finding
// the agents that it concerns, and building for all of them when they share the permission.
func BenchmarkThousandAgents(b *testing.B) {
	const agents = 1000
	sample := newObjects(b, crmServerSpec, "null")
	all := policy.Objects{Servers: sample.Servers[:1], Permissions: sample.Permissions[:1:1]}
	all.Servers[0].UID, all.Permissions[0].UID = "server", "shared"
	for i := range agents {
		name := fmt.Sprint("agent-", i)
		permission, role := sample.Permissions[0], sample.Roles[0]
		permission.Name, permission.UID = name, types.UID("permission-"+name)
		role.Name, role.UID = name, types.UID("role-"+name)
		role.Spec.ServiceAccounts, role.Spec.Permissions = []string{name}, []string{"read", name}
		all.Permissions, all.Roles = append(all.Permissions, permission), append(all.Roles, role)
	}
	builder := newBuilder(b, nil)
	builder.FromCluster, builder.APIServer = true, snapshot.APIServer{
		Origins: []string{"https://kubernetes.default.svc"}, CA: "the CA",
	}
	for name, processAgent := range map[string]func(policy.Agent, policy.Objects){
		"scan":  func(_ policy.Agent, objects policy.Objects) { builder.ComputeVersion(objects) },
		"build": func(agent policy.Agent, objects policy.Objects) { builder.Build(b.Context(), agent, objects, now) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				index := snapshot.NewIndex(all)
				for i := range all.Roles {
					account := all.Roles[i].Name
					processAgent(policy.Agent{Namespace: "sales", ServiceAccount: account},
						index.ForServiceAccount(account))
				}
			}
		})
	}
}
