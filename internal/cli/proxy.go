package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/localproxy"
	"toolremit.dev/toolremit/internal/cli/simulate"
	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar"
)

func (a *app) newProxyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "proxy -f PATH --agent NAMESPACE/SERVICEACCOUNT",
		Short: "Run the sidecar from files, with no cluster",
		Long: `Run the sidecar for one agent, from manifests, and reload them when they change.

Secrets are read from the same files. Issued tokens are signed with a key of the proxy's own,
which it publishes at /.well-known/jwks.json. Counters and holds are in memory unless --state is given.`,
		Example: "  remit proxy -f policy/ --agent sales/assistant --audit-file audit.jsonl",
		Args:    cobra.NoArgs,
	}
	paths := addFilenameFlag(cmd)
	agent := cmd.Flags().String("agent", "", "The agent, as NAMESPACE/SERVICEACCOUNT")
	listen := cmd.Flags().String("listen", fmt.Sprintf("127.0.0.1:%d", podconfig.ProxyPort),
		"The loopback address to serve on")
	config := localproxy.Config{Stdin: a.In}
	cmd.Flags().StringVar(&config.AuditFile, "audit-file", "", "Append audit records to this file, as JSON lines")
	cmd.Flags().StringVar(&config.StateDir, "state", "",
		"Keep the ledger (records, counters, holds and labels) in this directory")
	_ = cmd.MarkFlagRequired("filename")
	_ = cmd.MarkFlagRequired("agent")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if config.Agent, err = simulate.ParseAgent(*agent, a.getFileNamespace()); err != nil {
			return err
		}
		config.Paths = *paths
		if config.AuditFile == "" && config.StateDir == "" {
			config.Log = a.Out
		}
		listener, err := sidecar.Listen(*listen)
		if err != nil {
			return err
		}
		defer listener.Close()
		proxy, err := localproxy.New(cmd.Context(), config, listener)
		if err != nil {
			return err
		}
		ctx := withSignalCancel(cmd.Context())
		fmt.Fprintf(a.ErrOut, "Serving %s at http://%s\n", config.Agent, listener.Addr())
		go sidecar.TuneGarbageCollector(ctx)
		return proxy.Run(ctx)
	}
	return cmd
}
