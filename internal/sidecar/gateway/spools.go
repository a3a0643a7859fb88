package gateway

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"toolremit.dev/toolremit/internal/protocol/gatewayapi"
	"toolremit.dev/toolremit/internal/sidecar/ledgerclient"
)

const (
	// spoolsDirectory has a directory for each instance, with podFile and the spool.
	spoolsDirectory = "spools"
	podFile         = "pod.json"
	// spoolLimit bounds the records of one pod that wait for the ledger.
	spoolLimit = 16 << 20
	// flushTimeout is how long an instance's last records may take to reach the ledger in one attempt.
	flushTimeout = 20 * time.Second
)

func (g *Gateway) createSpoolDirectory(pod gatewayapi.Pod) (string, error) {
	directory, err := os.MkdirTemp(filepath.Join(g.config.StateDir, spoolsDirectory), "")
	if err != nil {
		return "", err
	}
	return directory, os.WriteFile(filepath.Join(directory, podFile), []byte(pod.Encode()), 0o600)
}

func (g *Gateway) newLedgerClient(
	pod gatewayapi.Pod, directory string, log *slog.Logger,
) (*ledgerclient.Client, error) {
	return ledgerclient.New(ledgerclient.Config{
		URL: g.config.LedgerURL, TokenFile: g.config.LedgerTokenFile, Transport: g.ledgerTransport,
		Header: pod.NewHeader(), SpoolDir: filepath.Join(directory, "spool"), SpoolLimit: spoolLimit, Log: log,
	})
}

// closeSpool sends the rest of client's spool and removes directory. After a failure, shipAbandonedSpools retries.
func (g *Gateway) closeSpool(client *ledgerclient.Client, directory string) {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	err := client.Close(ctx)
	if err == nil {
		err = os.RemoveAll(directory)
	}
	if err != nil {
		slog.Warn("audit records stay in a spool", "directory", directory, "error", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.activeSpools, directory)
}

// flushAbandonedSpools flushes the spools that have no instance, as after a crash or an outage of the ledger.
func (g *Gateway) flushAbandonedSpools(ctx context.Context) {
	directories, _ := filepath.Glob(filepath.Join(g.config.StateDir, spoolsDirectory, "*")) // The pattern is valid.
	for _, directory := range directories {
		g.mu.Lock()
		isActive := g.activeSpools[directory]
		g.mu.Unlock()
		if isActive || ctx.Err() != nil {
			continue
		}
		if err := g.flushSpool(directory); err != nil {
			slog.Error("cannot open a spool", "directory", directory, "error", err)
		}
	}
}

func (g *Gateway) flushSpool(directory string) error {
	if _, err := os.Stat(filepath.Join(directory, "spool")); errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(directory)
	}
	encoded, err := os.ReadFile(filepath.Join(directory, podFile))
	if err != nil {
		return err
	}
	pod, err := gatewayapi.ParsePod(string(encoded))
	if err != nil {
		return err
	}
	client, err := g.newLedgerClient(pod, directory, slog.Default())
	if err == nil {
		g.closeSpool(client, directory)
	}
	return err
}
