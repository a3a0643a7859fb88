// Package podconfig defines the ports, paths and variables on which injection and the sidecar agree.
package podconfig

// The sidecar's ports.
const (
	// ProxyPort serves the agent, on loopback only.
	ProxyPort = 7364
	// AdminPort serves health and metrics.
	AdminPort = 7365
	// RelayPort receives the pod's other TCP traffic while the egress lock is on.
	RelayPort = 7366
)

// SidecarName is the injected container's name.
const SidecarName = "remit-proxy"

// SidecarUID is the sidecar's user where it would otherwise inherit root, and in a locked pod without EnvSidecarUser.
const SidecarUID = 7364

// The arguments that make remit-proxy an init container.
const (
	// CommandPin copies the pod's /etc/hosts and /etc/resolv.conf into StateDir.
	CommandPin = "pin"
	// CommandLock does that too, and installs the egress lock.
	CommandLock = "lock"
)

// EgressLocked is the value of EnvEgress in a pod with the egress lock.
const EgressLocked = "locked"

// The audiences of the ServiceAccount tokens that only the sidecar mounts.
const (
	FeedAudience   = "toolremit.dev/feed"
	LedgerAudience = "toolremit.dev/ledger"
)

// The paths of the sidecar's volumes.
const (
	FeedTokenFile   = "/var/run/toolremit/tokens/feed"
	LedgerTokenFile = "/var/run/toolremit/tokens/ledger"
	// StateDir outlives the sidecar's container, but not the pod.
	StateDir = "/var/run/toolremit/state"
)

// The sidecar's environment, which injection sets.
const (
	EnvFeedURL   = "REMIT_FEED_URL"
	EnvLedgerURL = "REMIT_LEDGER_URL"
	// EnvCA holds the PEM CA certificates that verify the manager and the ledger.
	EnvCA = "REMIT_CA"
	// EnvPod holds the pod's name, which is the default session.
	EnvPod = "REMIT_POD"
	// EnvEgress is "locked" when the sidecar must run the egress relay.
	EnvEgress = "REMIT_EGRESS"
	// EnvSpoolDuringOutage is "true" when reads may run from the spool while the ledger is unreachable.
	EnvSpoolDuringOutage = "REMIT_SPOOL_DURING_OUTAGE"
	// EnvMetricsServerLabels is "true" when the metrics that are served to the pod network may name ToolServers.
	EnvMetricsServerLabels = "REMIT_METRICS_SERVER_LABELS"
	// EnvHTTPProxy holds the URL of the proxy for destinations outside the cluster. The ledger reads it too.
	EnvHTTPProxy = "REMIT_HTTP_PROXY"
	// EnvNoProxy lists more destinations that bypass EnvHTTPProxy, in the syntax of NO_PROXY.
	EnvNoProxy = "REMIT_NO_PROXY"
)

// EnvSidecarUser passes the sidecar's randomly generated user ID to the lock's init container.
const EnvSidecarUser = "REMIT_SIDECAR_USER"

// The headers that the application sets. None is forwarded upstream.
const (
	HeaderUserToken = "Remit-User-Token"
	HeaderUser      = "Remit-User"
	HeaderSession   = "Remit-Session"
	// HeaderWait is the number of seconds for which a held call stays open.
	HeaderWait = "Remit-Wait"
)
