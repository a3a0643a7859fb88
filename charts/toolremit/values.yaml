image:
  # The registry of the manager, remit-proxy and remit-ledger images. The default matches the archives that
  # `make images` writes, which must be loaded into the nodes. `make push` pushes the images to a registry.
  registry: localhost/toolremit
  tag: dev
  pullPolicy: IfNotPresent
  # Names of image pull Secrets for the manager and the ledger. An agent's pod pulls the sidecar image with its
  # own pull Secrets.
  pullSecrets: []

clusterDomain: cluster.local

# The "iss" claim of issued tokens. If empty, it is http://toolremit-manager.NAMESPACE.svc.
issuer: ""

httpProxy:
  # The URL (http://HOST:PORT) of a proxy for connections from sidecars and the ledger's exports to hosts
  # outside the cluster. It appears in agents' pod specs, so it cannot contain a password. Running agents keep
  # the value that they started with.
  url: ""
  # Destinations that bypass the proxy, in addition to cluster names, in NO_PROXY syntax. The list must cover
  # your pod and Service address ranges.
  noProxy: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, "fc00::/7"]

crds:
  # Installs the CRDs. They are upgraded with the chart, and kept when it is uninstalled.
  install: true

kubernetesCredentials:
  # Lets permissions have a `kubernetes` credential. The manager may then create ServiceAccounts and
  # Roles in any namespace, which makes it as powerful as a cluster administrator.
  enabled: false

cni:
  # Installs the egress lock from the node with a chained CNI plugin, so that agent pods comply with Pod Security
  # `restricted`. The release's namespace must then allow privileged pods. A change applies only to new pods.
  enabled: false
  # The node's directories of CNI plugins and of network configurations.
  binaryDirectory: /opt/cni/bin
  configDirectory: /etc/cni/net.d
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  # Agents cannot start on a node that this excludes.
  nodeSelector: {}
  priorityClassName: ""

manager:
  replicas: 2
  # Creates a PodDisruptionBudget if there is more than one replica.
  disruptionBudget: true
  # One of debug, info, warn and error.
  logLevel: info
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

ledger:
  # More than one replica requires PostgreSQL.
  replicas: 1
  disruptionBudget: true
  # The SQLite volume, which is kept when the chart is uninstalled.
  storage:
    # The volume's size or, with PostgreSQL, the database's capacity. When more than 60% of it is used, only
    # namespaces that use little storage are served.
    size: 20Gi
    # If empty, the cluster's default StorageClass is used.
    className: ""
    existingClaim: ""
  # The Secret key that contains a postgres:// URL. If name is set, PostgreSQL replaces the SQLite volume.
  postgres:
    urlSecret: {name: "", key: url}
  # How long audit records are kept.
  retention: 2160h
  # The storage quota of each namespace. A namespace that exceeds it has its calls denied.
  quota: 4Gi
  # Deletes a namespace's oldest records when it reaches the quota, instead of denying its calls.
  quotaDropsOldest: false
  # By default, while the ledger is unreachable, calls wait briefly and then fail. If true, reads are recorded
  # in the sidecar's spool and run, and a pod that is deleted during the outage loses those records. A change
  # applies only to new pods.
  spoolDuringOutage: false
  # Posts a notification of each held call, in a format that Slack accepts. secretName is a Secret with the keys
  # "url" and "secret". The value of "secret" signs each message.
  webhook:
    secretName: ""
  # Each export takes an http or https URL. headersSecret may select a Secret key that contains request headers,
  # as name=value,name=value.
  export:
    # OTLP over HTTP, such as http://collector.monitoring.svc:4318.
    otlp:
      url: ""
      headersSecret: {name: "", key: headers}
    jsonLines:
      url: ""
      headersSecret: {name: "", key: headers}
  # Stops the ledger from serving requests, so that a backup can be restored.
  paused: false
  logLevel: info
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  # On OpenShift, which assigns the group, set fsGroup to null.
  podSecurityContext: {fsGroup: 65532}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

gateway:
  # Deploys the gateway, which enforces ClusterToolPermissions and holds their credentials.
  enabled: false
  replicas: 2
  disruptionBudget: true
  # What one namespace may take of a replica is proportional to the memory limit.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

certManager:
  # Gets the serving certificates from cert-manager. If false, the manager generates and rotates them.
  enabled: false
  # An issuer that populates ca.crt, as {name, kind, group}. If empty, the chart creates a private CA.
  issuerRef: {}

networkPolicies:
  enabled: true
  # The peers that may scrape metrics, as in a NetworkPolicy's `from`. The ledger's metrics contain the name of
  # every tenant's namespace.
  metricsFrom:
  - namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # Creates objects for the Prometheus operator: a ServiceMonitor for the manager and the ledger, and a
  # PodMonitor for the sidecars of all namespaces.
  serviceMonitor:
    enabled: false
  # Adds a `server` label to the metrics of new sidecars. Any pod can read those metrics, and so learn the names
  # of an agent's ToolServers, unless your own NetworkPolicy blocks port 7365.
  serverLabels: false
  # Creates a PrometheusRule from files/alerts.yaml.
  alerts:
    enabled: false
  # Labels by which your Prometheus selects the monitors and the rule, such as {release: prometheus}.
  labels: {}
  # Creates a ConfigMap from files/dashboard.json, labeled for Grafana's dashboard loader.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
