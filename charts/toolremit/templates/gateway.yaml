{{- if (.Values.gateway).enabled }}
{{- /* The gateway has no RBAC rights. The manager and the ledger recognize its ServiceAccount by name. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-gateway" "gateway") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-gateway" "gateway") | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "toolremit.labels" "gateway" | nindent 6 }}
  template:
    {{- include "toolremit.pod" (list . "gateway") | nindent 4 }}
      # Calls in flight have five minutes to finish, and their records 20 seconds to reach the ledger.
      terminationGracePeriodSeconds: 330
      containers:
      - name: gateway
        image: {{ include "toolremit.image" (list . "remit-proxy") | quote }}
        args: [gateway]
        env:
        {{- $domain := print .Release.Namespace ".svc." .Values.clusterDomain }}
        - name: REMIT_FEED_URL
          value: https://toolremit-manager.{{ $domain }}:8443
        - name: REMIT_LEDGER_URL
          value: https://toolremit-ledger.{{ $domain }}:8443
        - name: CONTAINER_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: "1"}
        {{- with (.Values.httpProxy).url }}
        - name: REMIT_HTTP_PROXY
          value: {{ quote . }}
        - name: REMIT_NO_PROXY
          value: {{ join "," $.Values.httpProxy.noProxy | quote }}
        {{- end }}
        {{- if .Values.monitoring.serverLabels }}
        - name: REMIT_METRICS_SERVER_LABELS
          value: "true"
        {{- end }}
        ports:
        - {name: https, containerPort: 8443, protocol: TCP}
        - {name: metrics, containerPort: 8081, protocol: TCP}
        {{- include "toolremit.container" (list . "gateway") | nindent 8 }}
        {{- include "toolremit.drain" . | nindent 8 }}
        volumeMounts:
        - {name: certificates, mountPath: /certificates, readOnly: true}
        - {name: key, mountPath: /key, readOnly: true}
        - {name: tokens, mountPath: /var/run/toolremit/tokens, readOnly: true}
        - {name: state, mountPath: /var/run/toolremit/state}
      volumes:
      - name: certificates
        secret: {secretName: toolremit-gateway-tls}
      - name: key
        secret: {secretName: toolremit-gateway-key}
      - name: tokens
        projected:
          sources:
          - serviceAccountToken: {path: feed, audience: toolremit.dev/feed}
          - serviceAccountToken: {path: ledger, audience: toolremit.dev/ledger}
      - name: state
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-gateway" "gateway") | nindent 2 }}
spec:
  selector:
    {{- include "toolremit.labels" "gateway" | nindent 4 }}
  ports:
  - {name: https, port: 8443, targetPort: https, protocol: TCP}
  - {name: metrics, port: 8081, targetPort: metrics, protocol: TCP}
{{- include "toolremit.disruptionBudget" (list . "gateway") }}
{{- end }}
