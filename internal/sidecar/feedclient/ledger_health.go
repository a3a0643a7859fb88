package feedclient

import (
	"fmt"
	"time"

	"toolremit.dev/toolremit/internal/protocol/feedapi"
)

const ledgerHealthInterval = 2 * time.Second

// ReportLedgerHealth makes the client notify the manager whenever checkHealth starts or stops failing.
// It must be called before Run, and checkHealth must not block.
func (c *Client) ReportLedgerHealth(checkHealth func() error) { c.checkLedgerHealth = checkHealth }

func (s *stream) reportLedgerHealth(checkHealth func() error) {
	ticker := time.NewTicker(ledgerHealthInterval)
	defer ticker.Stop()
	for wasHealthy := true; ; {
		if err := checkHealth(); wasHealthy != (err == nil) {
			var cause string
			wasHealthy = err == nil
			if err != nil {
				cause = fmt.Sprintf("%.*s", feedapi.MaxSidecarLineBytes/32, err)
			}
			// A failed send closes the connection, which ends this loop.
			_ = s.sendMessage(feedapi.SidecarMessage{LedgerError: &cause})
		}
		select {
		case <-s.done:
			return
		case <-ticker.C:
		}
	}
}
