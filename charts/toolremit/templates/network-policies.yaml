{{- if .Values.networkPolicies.enabled }}
{{- $components := list "manager" "ledger" }}
{{- if (.Values.gateway).enabled }}
{{- $components = append $components "gateway" }}
{{- end }}
{{- range $component := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "toolremit.metadata" (list $ (print "toolremit-" $component) $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolremit.labels" $component | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  {{- if eq $component "manager" }}
  # No selector can name the API server, and any tool server may fetch the public keys.
  - ports:
    - {port: webhooks, protocol: TCP}
    - {port: jwks, protocol: TCP}
  - ports:
    - {port: feed, protocol: TCP}
    from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          toolremit.dev/agent: "true"
    # Replicas report to the leader.
    - podSelector:
        matchLabels:
          {{- include "toolremit.labels" $component | nindent 10 }}
    {{- if ($.Values.gateway).enabled }}
    - podSelector:
        matchLabels:
          {{- include "toolremit.labels" "gateway" | nindent 10 }}
    {{- end }}
  {{- else if eq $component "gateway" }}
  - ports:
    - {port: https, protocol: TCP}
    from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          toolremit.dev/agent: "true"
  {{- else }}
  # The CLI comes through the API server, which no selector can name.
  - ports:
    - {port: https, protocol: TCP}
  {{- end }}
  {{- with $.Values.networkPolicies.metricsFrom }}
  - ports:
    - {port: metrics, protocol: TCP}
    from:
      {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
