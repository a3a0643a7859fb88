{{- $ledger := .Values.ledger }}
{{- $sqlite := not $ledger.postgres.urlSecret.name }}
{{- if and $sqlite (gt (int $ledger.replicas) 1) }}
{{- fail "ledger.replicas above 1 needs PostgreSQL: set ledger.postgres.urlSecret.name" }}
{{- end -}}

apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-ledger" "ledger") | nindent 2 }}
spec:
  replicas: {{ $ledger.replicas }}
  strategy:
    {{- if $sqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "toolremit.labels" "ledger" | nindent 6 }}
  template:
    {{- include "toolremit.pod" (list . "ledger") | nindent 4 }}
      containers:
      - name: ledger
        image: {{ include "toolremit.image" (list . "remit-ledger") | quote }}
        args:
        - --namespace=$(POD_NAMESPACE)
        - --retention={{ $ledger.retention }}
        - --quota={{ $ledger.quota }}
        - --log-level={{ $ledger.logLevel }}
        {{- if $ledger.quotaDropsOldest }}
        - --quota-drops-oldest
        {{- end }}
        {{- if $sqlite }}
        - --dir=/data
        {{- else }}
        - --capacity={{ $ledger.storage.size }}
        {{- end }}
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
        - name: CONTAINER_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: "1"}
        {{- $secrets := dict
          "REMIT_POSTGRES_URL" $ledger.postgres.urlSecret
          "REMIT_WEBHOOK_URL" (dict "name" $ledger.webhook.secretName "key" "url")
          "REMIT_WEBHOOK_SECRET" (dict "name" $ledger.webhook.secretName "key" "secret")
          "REMIT_OTLP_HEADERS" $ledger.export.otlp.headersSecret
          "REMIT_JSONL_HEADERS" $ledger.export.jsonLines.headersSecret }}
        {{- range $variable, $secret := $secrets }}
        {{- if $secret.name }}
        - name: {{ $variable }}
          valueFrom:
            secretKeyRef: {{ toJson $secret }}
        {{- end }}
        {{- end }}
        {{- $proxy := .Values.httpProxy | default dict }}
        {{- $values := dict
          "REMIT_HTTP_PROXY" $proxy.url
          "REMIT_NO_PROXY" (and $proxy.url (join "," $proxy.noProxy))
          "REMIT_OTLP_URL" $ledger.export.otlp.url
          "REMIT_JSONL_URL" $ledger.export.jsonLines.url
          "REMIT_PAUSED" $ledger.paused }}
        {{- range $variable, $value := $values }}
        {{- if $value }}
        - name: {{ $variable }}
          value: {{ quote $value }}
        {{- end }}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443, protocol: TCP}
        - {name: metrics, containerPort: 8081, protocol: TCP}
        {{- include "toolremit.container" (list . "ledger") | nindent 8 }}
      {{- if $sqlite }}
        volumeMounts:
        - {name: data, mountPath: /data}
      volumes:
      - name: data
        persistentVolumeClaim: {claimName: {{ $ledger.storage.existingClaim | default "toolremit-ledger" | quote }}}
      {{- else }}
        {{- include "toolremit.drain" . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-ledger" "ledger") | nindent 2 }}
spec:
  selector:
    {{- include "toolremit.labels" "ledger" | nindent 4 }}
  ports:
  - {name: https, port: 8443, targetPort: https, protocol: TCP}
  - {name: metrics, port: 8081, targetPort: metrics, protocol: TCP}
{{- if and $sqlite (not $ledger.storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: toolremit-ledger
  namespace: {{ quote .Release.Namespace }}
  {{- include "toolremit.keep" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $ledger.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $ledger.storage.size }}}
{{- end }}
{{- include "toolremit.disruptionBudget" (list . "ledger") }}
