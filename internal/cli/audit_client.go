package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/auditclient"
)

// ledgerFlags select the ledger that a command uses.
type ledgerFlags struct {
	state   string
	cluster auditclient.ClusterConfig
}

// addStateFlag adds --state, the only ledger flag that the approval commands need.
func addStateFlag(cmd *cobra.Command) *ledgerFlags {
	f := new(ledgerFlags)
	cmd.Flags().StringVar(&f.state, "state", "", "Use the ledger in this directory of remit proxy, and no cluster")
	_ = cmd.MarkFlagDirname("state")
	return f
}

// addLedgerFlags adds --state, and the flags that find a cluster's ledger.
func addLedgerFlags(cmd *cobra.Command) *ledgerFlags {
	f := addStateFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.cluster.Namespace, "ledger-namespace", auditclient.DefaultNamespace,
		"The namespace that Toolremit is installed in")
	flags.StringVar(&f.cluster.URL, "ledger-url", "", "Reach the ledger at this URL, and not through the API server")
	flags.StringVar(&f.cluster.CAFile, "ledger-ca", "", "The CA certificates to trust with --ledger-url")
	for _, name := range []string{"ledger-namespace", "ledger-url", "ledger-ca"} {
		cmd.MarkFlagsMutuallyExclusive("state", name)
	}
	return f
}

// openAuditClient also returns the namespace to query, which is empty for all. A --state directory
// belongs to the user, so there the default is all namespaces.
func (a *app) openAuditClient(
	ctx context.Context, f *ledgerFlags, all bool,
) (auditClient auditclient.Client, namespace string, err error) {
	if f.state != "" {
		namespace = *a.kube.Namespace
		auditClient, err = auditclient.OpenLocal(ctx, f.state)
	} else {
		config := f.cluster
		if config.CAFile != "" && config.URL == "" {
			return nil, "", errors.New("--ledger-ca needs --ledger-url")
		}
		if namespace, err = a.getClusterNamespace(); err == nil {
			config.Kube, err = a.loadRESTConfig()
		}
		if err == nil {
			auditClient, err = auditclient.OpenCluster(config)
		}
	}
	if all {
		namespace = ""
	}
	return auditClient, namespace, err
}

func formatNamespaceSuffix(namespace string) string {
	if namespace == "" {
		return ""
	}
	return " in the namespace " + namespace
}
