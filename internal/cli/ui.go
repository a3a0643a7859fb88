package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"toolremit.dev/toolremit/internal/cli/console"
	"toolremit.dev/toolremit/internal/cli/localproxy"
	"toolremit.dev/toolremit/internal/cli/manifest"
	"toolremit.dev/toolremit/internal/cli/matrix"
)

func (a *app) newUICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Approve held calls and watch agents in a browser",
		Long: `Serve the console locally: the approval inbox, the audit timeline, charts and the permission table.

It acts with your kubeconfig, or on the ledger in a --state directory. The permission table comes from -f
if that is given, and else from the cluster. The link that is printed contains a secret: whoever has it
acts as you until the command ends.`,
		Example: "  remit ui -n sales\n  remit ui -A\n  remit ui --state ./state -f policy/",
		Args:    cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "The loopback address to serve on; port 0 picks a free one")
	flags := &matrixFlags{paths: addFilenameFlag(cmd), all: addAllNamespacesFlag(cmd)}
	source := addLedgerFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		listener, err := console.Listen(*listen)
		if err != nil {
			return err
		}
		defer listener.Close()
		var config console.Config
		if config.AuditClient, config.Namespace, err = a.openAuditClient(ctx, source, *flags.all); err != nil {
			return err
		}
		defer config.AuditClient.Close()
		if config.Source, err = a.describeLedgerSource(source); err != nil {
			return err
		}
		if source.state == "" || len(*flags.paths) > 0 {
			if config.Matrix, err = a.newMatrixReader(ctx, flags); err != nil {
				return err
			}
		}
		if source.state != "" {
			config.IsProxyRunning = func() bool { return localproxy.IsRunning(source.state) }
		}
		ui := console.New(config)
		ctx = withSignalCancel(ctx)
		fmt.Fprintln(a.ErrOut, "Open this link, and keep it to yourself: it acts as you until you press Ctrl-C.")
		fmt.Fprintln(a.Out, ui.Link(listener.Addr()))
		return ui.Serve(ctx, listener)
	}
	return cmd
}

func (a *app) describeLedgerSource(source *ledgerFlags) (string, error) {
	if source.state != "" {
		return source.state, nil
	}
	raw, err := a.kube.ToRawKubeConfigLoader().RawConfig()
	return cmp.Or(*a.kube.APIServer, *a.kube.ClusterName, *a.kube.Context, raw.CurrentContext, "this cluster"), err
}

// newMatrixReader returns a function that rebuilds the table and returns its warnings. Invalid files fail
// immediately. Errors from a cluster appear only on the page, since an approver need not be able to read policy.
func (a *app) newMatrixReader(ctx context.Context, flags *matrixFlags) (read console.MatrixFunc, err error) {
	var stdin []byte
	if slices.Contains(*flags.paths, manifest.Stdin) {
		if stdin, err = io.ReadAll(a.In); err != nil {
			return nil, err
		}
	}
	read = func(ctx context.Context) (*matrix.Matrix, string, error) {
		var warnings strings.Builder
		reader := app{In: bytes.NewReader(stdin), ErrOut: &warnings, kube: a.kube}
		m, err := reader.buildMatrix(ctx, flags)
		return m, warnings.String(), err
	}
	if len(*flags.paths) > 0 {
		_, _, err = read(ctx)
	}
	return read, err
}
