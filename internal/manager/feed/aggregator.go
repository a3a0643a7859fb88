package feed

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/apimachinery/pkg/util/sets"
)

// ReportPath is the path at which the leader receives the other replicas' reports.
const ReportPath = "/v1/replica-report"

const (
	// replicaAudience is not a URL, so no ToolServer can have a token issued for it.
	replicaAudience      = "toolremit.dev/replica"
	reportPollInterval   = 500 * time.Millisecond
	reportResendInterval = 10 * time.Second
	reportTTL            = 3 * reportResendInterval
	// reportCollectionDelay lets the other replicas find a new leader and report to it.
	reportCollectionDelay = 5 * time.Second
	maxReportBytes        = 64 << 20
)

// Leader is the replica that writes status.
type Leader struct {
	// Identity is empty while there is none.
	Identity string
	// Address is the HOST:PORT of its feed.
	Address string
	IsSelf  bool
}

// SidecarStatusAggregator collects the state of the sidecars of all replicas. Each replica sends its Report
// directly to the leader, because storing it in the API server would cause a write whenever a sidecar reconnects.
type SidecarStatusAggregator struct {
	Hub *Hub
	// GatewayHub is nil if there is no gateway.
	GatewayHub *Hub
	// Identity names this replica.
	Identity string
	// ServerName is a name in every replica's certificate.
	ServerName string
	GetLeader  func() Leader
	// OnChange is called with each namespace whose report has changed, or "" for all.
	OnChange func(namespace string)

	mu            sync.Mutex
	replicas      map[string]receivedReport
	hasAllReports bool
}

type receivedReport struct {
	report     Report
	receivedAt time.Time
}

// Run sends this replica's reports to the leader until ctx ends.
func (a *SidecarStatusAggregator) Run(ctx context.Context) {
	var leader Leader
	var leaderChangeTime, lastReportTime time.Time
	for sleepWithContext(ctx, reportPollInterval) {
		if current := a.GetLeader(); current != leader {
			leader = current
			leaderChangeTime = time.Now()
			lastReportTime = time.Time{}
		}
		a.expireReports(leader.IsSelf && time.Since(leaderChangeTime) > reportCollectionDelay)
		if leader.Identity == "" {
			continue
		}
		if !a.testAndClearReportStale() && time.Since(lastReportTime) < reportResendInterval {
			continue
		}
		lastReportTime = time.Now()
		if leader.IsSelf {
			a.storeReport(a.Identity, a.buildReport())
		} else if err := a.sendReport(ctx, leader, a.buildReport()); err != nil {
			a.Hub.Log.V(1).Info("Cannot report to the leader", "cause", err.Error())
			lastReportTime = time.Now().Add(retryDelay - reportResendInterval)
		}
	}
}

func (a *SidecarStatusAggregator) sendReport(ctx context.Context, leader Leader, report Report) error {
	body, err := json.Marshal(report)
	if err != nil {
		return err
	}
	now := time.Now()
	token, err := a.Hub.Builder.GetKeys().Sign(now, jwt.Claims{
		Subject: a.Identity, Audience: jwt.Audience{replicaAudience},
		Expiry: jwt.NewNumericDate(now.Add(time.Minute)),
	})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(
		ctx, http.MethodPost, "https://"+leader.Address+ReportPath, bytes.NewReader(body),
	)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.Hub.GetRoots())
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: a.ServerName, MinVersion: tls.VersionTLS13},
	}
	response, err := (&http.Client{Transport: transport, Timeout: reportCollectionDelay}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the leader returned status %s", response.Status)
	}
	return nil
}

// ServeHTTP receives another replica's report.
func (a *SidecarStatusAggregator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	claims, err := a.Hub.Builder.GetKeys().Verify(token, replicaAudience, time.Now())
	if err != nil {
		http.Error(w, "only a manager may report", http.StatusUnauthorized)
		return
	}
	var report Report
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReportBytes)).Decode(&report); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.storeReport(claims.Subject, report)
	w.WriteHeader(http.StatusNoContent)
}

func (a *SidecarStatusAggregator) storeReport(replica string, report Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.replicas == nil {
		a.replicas = map[string]receivedReport{}
	}
	a.notifyChanges(a.replicas[replica].report, report)
	a.replicas[replica] = receivedReport{report: report, receivedAt: time.Now()}
}

// expireReports deletes the reports that are older than reportTTL, and stores hasAllReports.
func (a *SidecarStatusAggregator) expireReports(hasAllReports bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for replica, last := range a.replicas {
		if time.Since(last.receivedAt) > reportTTL {
			delete(a.replicas, replica)
			a.notifyChanges(last.report, nil)
		}
	}
	if hasAllReports && !a.hasAllReports {
		a.OnChange("")
	}
	a.hasAllReports = hasAllReports
}

func (a *SidecarStatusAggregator) notifyChanges(previous, current Report) {
	for namespace := range sets.KeySet(previous).Union(sets.KeySet(current)) {
		if !reflect.DeepEqual(previous[namespace], current[namespace]) {
			a.OnChange(namespace)
		}
	}
}

// HasAllReports reports whether every replica has had time to report. Until then, a missing sidecar may just be
// unreported.
func (a *SidecarStatusAggregator) HasAllReports() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.hasAllReports
}

// ListChangedTools returns the tools of server that some sidecar reports as differing from their pinned digest.
func (a *SidecarStatusAggregator) ListChangedTools(namespace, server string) sets.Set[string] {
	return mergeReports(a, namespace, func(report NamespaceReport) []string { return report.Changed[server] })
}

func mergeReports[T comparable](
	a *SidecarStatusAggregator, namespace string, getItems func(NamespaceReport) []T,
) sets.Set[T] {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := sets.New[T]()
	for _, replica := range a.replicas {
		all.Insert(getItems(replica.report[namespace])...)
	}
	return all
}
