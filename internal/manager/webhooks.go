package manager

import (
	corev1 "k8s.io/api/core/v1"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"toolremit.dev/toolremit/internal/shared/kube/inject"
	"toolremit.dev/toolremit/internal/webhook"
)

// registerWebhooks serves every path that the chart's webhook configurations name.
func (r *replica) registerWebhooks(server ctrlwebhook.Server) {
	injection := inject.Config{
		Image: r.options.ProxyImage, PullPolicy: corev1.PullPolicy(r.options.ImagePullPolicy),
		FeedURL: r.options.FeedURL, LedgerURL: r.options.LedgerURL, CA: r.rotator.GetRoots,
		Settings: r.options.Sidecar, UseCNI: r.options.UseCNI,
	}
	pods := &webhook.Pods{Config: injection, Cache: r.runtime.GetCache(), Live: r.live}
	pods.Register(server)
	policies := &webhook.Policy{
		PolicyCache: r.policyCache, Builder: r.builder, Client: r.live, GetWarningsPath: r.rotator.GetWarningsPath,
	}
	policies.Register(server)
	approvals := &webhook.Approvals{Client: r.live}
	approvals.Register(server)
}
