package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"toolremit.dev/toolremit/api/v1alpha1"
	"toolremit.dev/toolremit/internal/cli/discover"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/protocol/audit"
)

// importAuditRecords catalogs the removed tools of a server from the audit file at path, or from the ledger if path is
// empty.
func (o *discoverOptions) importAuditRecords(
	ctx context.Context, path string, server *discover.ExistingServer,
) (*discover.Catalog, error) {
	if server.Spec.Protocol != "" && !server.Spec.Protocol.IsLLM() {
		return nil, fmt.Errorf("--from-audit needs an LLM server, and the protocol of %q is %s",
			server.Name, server.Spec.Protocol)
	}
	recorded := &discover.RecordedTools{Server: server.Name, Namespace: cmp.Or(server.Namespace, *o.kube.Namespace)}
	var err error
	if path == "" {
		err = o.readLedgerDefinitions(ctx, recorded)
	} else {
		err = o.readRecordFile(path, func(record *audit.Record) error {
			recorded.AddRecord(record)
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	return recorded.BuildCatalog(server.Spec)
}

func (o *discoverOptions) readLedgerDefinitions(ctx context.Context, recorded *discover.RecordedTools) error {
	auditClient, namespace, err := o.openAuditClient(ctx, o.ledger, false)
	if err != nil {
		return err
	}
	defer auditClient.Close()
	query := store.Query{
		Namespace: cmp.Or(recorded.Namespace, namespace), Server: recorded.Server, Decision: audit.Deny,
	}
	for {
		page, err := auditClient.ListCalls(ctx, query)
		if err != nil {
			return err
		}
		for _, call := range page.Calls {
			recorded.AddRecord(call.Decision)
		}
		if page.Next == "" {
			return nil
		}
		query.After = page.Next
	}
}

// proposeDelegates compares an LLM catalog with the ToolServers of its namespace in -f, in the file to update, and in
// the cluster if readsCluster is set and there is no -f.
func (o *discoverOptions) proposeDelegates(
	ctx context.Context, discovered *discover.Catalog, existing *discover.ExistingServer, readsCluster bool,
) (err error) {
	namespace := cmp.Or(existing.Namespace, o.getFileNamespace())
	var servers []v1alpha1.ToolServer
	if readsCluster && len(*o.manifestPaths) == 0 {
		if namespace, err = o.getClusterNamespace(); err != nil {
			return err
		}
		namespace = cmp.Or(existing.Namespace, namespace)
		if servers, err = o.listClusterServers(ctx, namespace); err != nil {
			o.printWarning("no delegate is proposed from the cluster, whose ToolServers cannot be listed: %v", err)
		}
	}
	paths := *o.manifestPaths
	if o.update != "" {
		paths = append(slices.Clip(paths), o.update)
	}
	if len(paths) > 0 {
		set, err := manifest.Load(paths, o.In, namespace)
		if err != nil {
			return err
		}
		servers = append(set.Servers, servers...)
	}
	servers = slices.DeleteFunc(servers, func(server v1alpha1.ToolServer) bool { return server.Namespace != namespace })
	discovered.ProposeDelegates(servers, existing.Spec)
	return nil
}

func (o *discoverOptions) listClusterServers(ctx context.Context, namespace string) ([]v1alpha1.ToolServer, error) {
	cluster, err := o.newClusterClient()
	if err != nil {
		return nil, err
	}
	var list v1alpha1.ToolServerList
	err = cluster.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}
