package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"runtime/debug"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/shared/memory"
	"toolremit.dev/toolremit/internal/sidecar/gateway"
)

// commandGateway is the argument that makes remit-proxy the gateway.
const commandGateway = "gateway"

func runGateway(ctx context.Context, args []string) error {
	config := gateway.Config{
		FeedURL: os.Getenv(podconfig.EnvFeedURL), LedgerURL: os.Getenv(podconfig.EnvLedgerURL),
		HeapLimit: memory.DetectHeapLimit(),
	}
	flags := flag.NewFlagSet("remit-proxy gateway", flag.ExitOnError)
	address := flags.String("listen", ":8443", "The address that serves sidecars, over TLS")
	adminAddress := flags.String("admin-listen", ":8081", "The address that serves health and metrics")
	flags.StringVar(&config.FeedTokenFile, "feed-token-file", podconfig.FeedTokenFile,
		"The ServiceAccount token for the manager")
	flags.StringVar(&config.LedgerTokenFile, "ledger-token-file", podconfig.LedgerTokenFile,
		"The ServiceAccount token for the ledger")
	flags.StringVar(&config.CertDir, "cert-dir", "/certificates", "The directory with tls.crt, tls.key and ca.crt")
	flags.StringVar(&config.KeyFile, "key-file", "/key/seed", "The secret that all replicas share")
	flags.StringVar(&config.StateDir, "state", podconfig.StateDir, "The directory that stores audit spools and uploads")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if config.FeedURL == "" || config.LedgerURL == "" || flags.NArg() > 0 {
		return fmt.Errorf("the gateway needs %s and %s, and takes only flags", podconfig.EnvFeedURL,
			podconfig.EnvLedgerURL)
	}
	debug.SetMemoryLimit(config.HeapLimit)
	if os.Getenv("GOGC") == "" {
		// Most of the heap is the long-lived state of pods, which Go's default would double.
		debug.SetGCPercent(30)
	}
	server, err := gateway.New(config)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	admin, err := net.Listen("tcp", *adminAddress)
	if err != nil {
		return err
	}
	return server.Run(ctx, listener, admin)
}
