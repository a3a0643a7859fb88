image: {registry: registry.example.com/toolremit, tag: v1, pullPolicy: Always, pullSecrets: [registry]}
clusterDomain: cluster.example.com
issuer: https://toolremit.example.com
httpProxy: {url: "http://proxy.example.com:3128"}
kubernetesCredentials: {enabled: true}
cni: {enabled: true, nodeSelector: {pool: agents}, priorityClassName: system-node-critical}
manager:
  logLevel: debug
  podAnnotations: {example.com/owner: platform}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
  priorityClassName: system-cluster-critical
ledger:
  replicas: 2
  postgres: {urlSecret: {name: database}}
  retention: 720h
  quota: 10Gi
  quotaDropsOldest: true
  spoolDuringOutage: true
  webhook: {secretName: slack}
  export:
    otlp: {url: "http://collector.example.com:4318", headersSecret: {name: otlp}}
    jsonLines: {url: "https://logs.example.com", headersSecret: {name: logs}}
  podSecurityContext: {fsGroup: null}
certManager: {enabled: true}
networkPolicies:
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: prometheus}}}]
monitoring:
  serviceMonitor: {enabled: true}
  serverLabels: true
  alerts: {enabled: true}
  labels: {release: prometheus}
  dashboard: {enabled: true}
