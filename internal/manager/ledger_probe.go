package manager

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	ledgerProbeInterval = 2 * time.Second
	ledgerProbeTimeout  = 3 * time.Second
)

// ledgerProbe checks the ledger at the URL that sidecars use, so status does not depend on their version.
type ledgerProbe struct {
	url      string
	getRoots func() []byte
	log      logr.Logger
	// onChange is called when the ledger becomes available or unavailable.
	onChange func()
	// failure is the first error of the current outage, so that status is written once for each.
	failure atomic.Pointer[error]
}

// getFailure returns why the ledger is unavailable, or nil.
func (p *ledgerProbe) getFailure() error {
	if failure := p.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (p *ledgerProbe) run(ctx context.Context) {
	wait.UntilWithContext(ctx, p.updateFailure, ledgerProbeInterval)
}

func (p *ledgerProbe) updateFailure(ctx context.Context) {
	err := p.requestReadiness(ctx)
	wasAvailable := p.getFailure() == nil
	if err != nil && wasAvailable {
		// One replica that is terminating is not an outage.
		err = p.requestReadiness(ctx)
	}
	if ctx.Err() != nil || wasAvailable == (err == nil) {
		return
	}
	p.failure.Store(&err)
	p.log.Info("The ledger's availability has changed", "available", err == nil, "cause", err)
	p.onChange()
}

func (p *ledgerProbe) requestReadiness(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(p.url, "/")+"/readyz", nil)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(p.getRoots())
	// A new connection goes to a ready replica, as a sidecar's would.
	transport := &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13},
	}
	response, err := (&http.Client{Transport: transport, Timeout: ledgerProbeTimeout}).Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("the ledger's readiness check returned %s", response.Status)
	}
	return nil
}
