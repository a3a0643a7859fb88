package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"toolremit.dev/toolremit/internal/manager/feed"
	"toolremit.dev/toolremit/internal/shared/kube/statusreset"
)

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=create,namespace=toolremit-system
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;update,resourceNames=toolremit-manager,namespace=toolremit-system

// election elects the replica that writes status. controller-runtime's leader election exits the process when the
// Lease is lost, which in an outage of the API server would also stop the feed and the JWKS.
type election struct {
	// identity is this replica's feed address, an underscore, and a random part.
	identity         string
	lock             resourcelock.Interface
	onStartedLeading func()

	leaderIdentity atomic.Pointer[string]
	// term is the context of this replica's latest term as the leader.
	term atomic.Pointer[context.Context]
}

func newElection(config *rest.Config, options Options, log logr.Logger) (*election, error) {
	config = rest.CopyConfig(config)
	// One request that hangs must not consume the whole renew deadline.
	config.Timeout = 5 * time.Second
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	address, err := findAdvertisedAddress(config, options.FeedAddress)
	if err != nil {
		return nil, fmt.Errorf("finding this replica's address: %w", err)
	}
	e := &election{identity: address + "_" + rand.Text()[:8]}
	e.leaderIdentity.Store(new(""))
	e.lock = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: options.Namespace, Name: statusreset.LeaseName},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.identity},
	}
	log.V(1).Info("Joining the election", "identity", e.identity)
	return e, nil
}

// findAdvertisedAddress returns the address at which other replicas connect to this one's feed. In a pod, its host
// is the pod's IP address.
func findAdvertisedAddress(config *rest.Config, listenAddress string) (string, error) {
	host, port, _ := net.SplitHostPort(listenAddress) // checked with the options
	if ip := net.ParseIP(host); host != "" && !ip.IsUnspecified() {
		return listenAddress, nil
	}
	apiServer, err := url.Parse(config.Host)
	if err != nil {
		return "", err
	}
	// This sends nothing. It only has the kernel choose a source address.
	conn, err := net.Dial("udp", net.JoinHostPort(apiServer.Hostname(), cmp.Or(apiServer.Port(), "443")))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return net.JoinHostPort(conn.LocalAddr().(*net.UDPAddr).IP.String(), port), nil
}

// run rejoins the election each time the Lease is lost, and releases the Lease when ctx ends.
func (e *election) run(ctx context.Context) error {
	for ctx.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: e.lock, Name: managerName, ReleaseOnCancel: true,
			LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) {
					e.term.Store(&term)
					e.onStartedLeading()
				},
				OnStoppedLeading: func() {},
				OnNewLeader:      func(identity string) { e.leaderIdentity.Store(&identity) },
			},
		})
		if err != nil {
			return err
		}
		elector.Run(ctx)
	}
	return nil
}

func (e *election) isLeader() bool {
	term := e.term.Load()
	return term != nil && (*term).Err() == nil
}

func (e *election) getLeader() feed.Leader {
	if e.isLeader() {
		return feed.Leader{Identity: e.identity, IsSelf: true}
	}
	identity := *e.leaderIdentity.Load()
	address, _, _ := strings.Cut(identity, "_")
	return feed.Leader{Identity: identity, Address: address}
}
