package localproxy

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

const (
	// heartbeatFile is an empty file in the state directory, whose modification time every running proxy updates.
	heartbeatFile     = "heartbeat"
	heartbeatInterval = time.Second
	heartbeatTimeout  = 5 * time.Second
)

// writeHeartbeats updates the heartbeat file in stateDir until ctx ends.
func writeHeartbeats(ctx context.Context, stateDir string) {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		// If the directory is not writable, the ledger reports it, and IsRunning returns false.
		_ = os.WriteFile(filepath.Join(stateDir, heartbeatFile), nil, 0o600)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// IsRunning reports whether any proxy has used stateDir within heartbeatTimeout.
func IsRunning(stateDir string) bool {
	info, err := os.Stat(filepath.Join(stateDir, heartbeatFile))
	return err == nil && time.Since(info.ModTime()) < heartbeatTimeout
}
