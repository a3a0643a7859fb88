// Command remit-ledger keeps the audit trail, and the counters, holds and session labels that sidecars share.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no root certificates
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"toolremit.dev/toolremit/internal/ledger"
	"toolremit.dev/toolremit/internal/ledger/export"
	"toolremit.dev/toolremit/internal/ledger/store"
	"toolremit.dev/toolremit/internal/shared/memory"
)

const help = `remit-ledger keeps the audit trail, and the counters, holds and session labels that sidecars share.

What may hold a secret comes from the environment:
  REMIT_POSTGRES_URL     keep the ledger in PostgreSQL, and not in --dir
  REMIT_OTLP_URL         export records over OTLP/HTTP, with REMIT_OTLP_HEADERS (name=value,...)
  REMIT_JSONL_URL        export JSON lines to an http, https or file URL, with REMIT_JSONL_HEADERS
  REMIT_WEBHOOK_URL      announce new holds, signed with REMIT_WEBHOOK_SECRET
  REMIT_PAUSED           "true" serves nothing, so that a backup can be restored

` + memory.Help

// minQuotaBytes is the minimum of --quota and --capacity, and fits the largest record.
const minQuotaBytes = 8 << 20

func main() {
	memory.SetHeapLimitFromEnv()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	config := ledger.Config{Paused: os.Getenv("REMIT_PAUSED") == "true"}
	config.Ledger.PostgresURL = strings.TrimSpace(os.Getenv("REMIT_POSTGRES_URL"))
	root := &cobra.Command{
		Use: "remit-ledger", Long: help, Args: cobra.NoArgs, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Name() != "help" && (config.Ledger.Dir == "") == (config.Ledger.PostgresURL == "") {
				return errors.New("give either --dir or REMIT_POSTGRES_URL")
			}
			return nil
		},
	}
	root.PersistentFlags().StringVar(&config.Ledger.Dir, "dir", "", "The directory of the SQLite database")
	flags := root.Flags()
	flags.StringVar(&config.Namespace, "namespace", "toolremit-system", "The ledger's own namespace")
	flags.StringVar(&config.ListenAddress, "listen-address", ":8443", "Where sidecars and auditors connect, over TLS")
	flags.StringVar(&config.HealthAddress, "health-address", ":8081",
		"Where /healthz, /readyz and /metrics are served")
	flags.DurationVar(&config.Ledger.Retention, "retention", store.DefaultRetention, "How long records are kept")
	flags.BoolVar(&config.Ledger.DropOldest, "quota-drops-oldest", false,
		"At the quota, drop a namespace's oldest records rather than deny its calls")
	quota := resource.QuantityValue{Quantity: *resource.NewQuantity(store.DefaultQuota, resource.BinarySI)}
	capacity := resource.QuantityValue{}
	flags.Var(&quota, "quota", "How much one namespace may take")
	flags.Var(&capacity, "capacity",
		"How much all namespaces may take. Left out, the available space on the disk of --dir, or 20Gi of PostgreSQL")
	kubeconfig := flags.String("kubeconfig", "", "The kubeconfig to use outside a cluster")
	logLevel := flags.String("log-level", "info", "debug, info, warn or error")

	root.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := configureLogging(*logLevel); err != nil {
			return err
		}
		config.Ledger.Quota = quota.Value()
		config.Ledger.Capacity = capacity.Value()
		if config.Ledger.Quota < minQuotaBytes ||
			config.Ledger.Capacity < minQuotaBytes && cmd.Flags().Changed("capacity") {
			return errors.New("--quota and --capacity must be at least 8Mi")
		}
		if config.Ledger.Retention <= 0 {
			return errors.New("--retention must be more than zero")
		}
		if err := addReceivers(&config); err != nil {
			return err
		}
		config.Kube, err = clientcmd.BuildConfigFromFlags("", cmp.Or(*kubeconfig, os.Getenv("KUBECONFIG")))
		if err != nil {
			return err
		}
		return ledger.Run(cmd.Context(), config)
	}
	root.AddCommand(&cobra.Command{
		Use: "backup", Short: "Write a backup of the running ledger to standard output", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return store.Backup(cmd.Context(), config.Ledger, cmd.OutOrStdout())
		},
	})
	restore := &cobra.Command{
		Use: "restore", Short: "Read a backup from standard input into an empty ledger", Args: cobra.NoArgs,
	}
	handOver := restore.Flags().StringSlice("hand-over", nil,
		"In a rebuilt cluster, the namespaces that take over the records, counts and labels kept under their names")
	restore.RunE = func(cmd *cobra.Command, _ []string) error {
		return store.Restore(cmd.Context(), config.Ledger, cmd.InOrStdin(), *handOver...)
	}
	root.AddCommand(restore)
	return root
}

func configureLogging(name string) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(name)); err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	handler := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})
	slog.SetDefault(slog.New(handler))
	log.SetLogger(logr.FromSlogHandler(handler))
	klog.SetSlogLogger(slog.Default())
	return nil
}

func addReceivers(config *ledger.Config) (err error) {
	config.Exports = map[string]export.Receiver{}
	constructors := map[string]func(address, headers string) (export.Receiver, error){
		"otlp":  export.NewOTLP,
		"jsonl": export.NewJSONLines,
	}
	for name, newReceiver := range constructors {
		prefix := "REMIT_" + strings.ToUpper(name)
		if address := os.Getenv(prefix + "_URL"); address != "" {
			if config.Exports[name], err = newReceiver(address, os.Getenv(prefix+"_HEADERS")); err != nil {
				return fmt.Errorf("%[1]s_URL and %[1]s_HEADERS: %w", prefix, err)
			}
		}
	}
	if address := os.Getenv("REMIT_WEBHOOK_URL"); address != "" {
		if config.Webhook, err = export.NewWebhook(address, os.Getenv("REMIT_WEBHOOK_SECRET")); err != nil {
			return fmt.Errorf("REMIT_WEBHOOK_URL and REMIT_WEBHOOK_SECRET: %w", err)
		}
	}
	return nil
}
