// Command remit-proxy is the sidecar that the manager injects into agents' pods.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"toolremit.dev/toolremit/internal/protocol/podconfig"
	"toolremit.dev/toolremit/internal/sidecar"
	"toolremit.dev/toolremit/internal/sidecar/feedclient"
	"toolremit.dev/toolremit/internal/sidecar/gatewayclient"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

// flushTimeout is how long the last records may take to reach the ledger. The spool is deleted with the pod,
// so this uses most of the default grace period of 30 s.
const flushTimeout = 20 * time.Second

var (
	listen = flag.String("listen", fmt.Sprintf("127.0.0.1:%d", podconfig.ProxyPort),
		"The loopback address that serves the agent")
	adminListen = flag.String("admin-listen", fmt.Sprintf(":%d", podconfig.AdminPort),
		"The address that serves health and metrics")
	feedToken   = flag.String("feed-token-file", podconfig.FeedTokenFile, "The ServiceAccount token for the manager")
	ledgerToken = flag.String("ledger-token-file", podconfig.LedgerTokenFile, "The ServiceAccount token for the ledger")
	stateDir    = flag.String("state", podconfig.StateDir,
		"The directory that stores the audit spool and the trusted roots")
	auditFile = flag.String("audit-file", "", "Also append audit records to this file")
)

func main() {
	exitIfCNIPlugin()
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runSidecar(ctx)
	stop()
	if err != nil {
		slog.Error("remit-proxy failed", "error", err)
		os.Exit(1)
	}
}

func runSidecar(ctx context.Context) error {
	if flag.Arg(0) == commandGateway {
		return runGateway(ctx, flag.Args()[1:])
	}
	if flag.NArg() > 0 {
		return runCommand(ctx, flag.Arg(0))
	}
	go sidecar.TuneGarbageCollector(ctx)
	listener, err := sidecar.Listen(*listen)
	if err != nil {
		return err
	}
	admin, err := net.Listen("tcp", *adminListen)
	if err != nil {
		return err
	}
	source, err := feedclient.New(feedclient.Config{
		URL:       os.Getenv(podconfig.EnvFeedURL),
		TokenFile: *feedToken,
		CA:        os.Getenv(podconfig.EnvCA),
		StateDir:  *stateDir,
	})
	if err != nil {
		return err
	}
	ledgerClient, err := ledgerclient.New(ledgerclient.Config{
		URL:               os.Getenv(podconfig.EnvLedgerURL),
		TokenFile:         *ledgerToken,
		TLS:               source.TLSConfig(),
		SpoolDir:          filepath.Join(*stateDir, "spool"),
		SpoolDuringOutage: os.Getenv(podconfig.EnvSpoolDuringOutage) == "true",
	})
	if err != nil {
		return err
	}
	source.ReportLedgerHealth(ledgerClient.CheckHealth)
	promauto.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "toolremit_spool_backlog_bytes", Help: "Audit records that wait in the spool for the ledger.",
	}, func() float64 { return float64(ledgerClient.Backlog()) })
	proxy, err := sidecar.New(sidecar.Config{
		Source:    source,
		Ledger:    ledgerClient,
		AuditFile: *auditFile,
		Log:       os.Stdout,
		Session:   os.Getenv(podconfig.EnvPod),
		Gateway: gatewayclient.New(gatewayclient.Config{
			GetURL: source.GetGatewayURL, TokenFile: *ledgerToken, TLS: source.TLSConfig(),
		}),
		// The root file system is read-only.
		UploadDirectory: *stateDir,
	})
	if err != nil {
		return err
	}
	stopRelay, err := startRelay(ctx, proxy.Enforcer)
	if err != nil {
		return err
	}

	// Records are sent to the ledger until the last call has ended.
	senderContext, stopSender := context.WithCancel(context.Background())
	senderDone := make(chan struct{})
	go func() {
		defer close(senderDone)
		ledgerClient.Run(senderContext)
	}()
	err = proxy.Run(ctx, listener, admin)
	stopRelay()
	stopSender()
	<-senderDone
	flushContext, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return errors.Join(err, ledgerClient.Close(flushContext))
}
