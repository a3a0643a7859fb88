apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-manager" "manager") | nindent 2 }}
spec:
  replicas: {{ .Values.manager.replicas }}
  {{- /* A Service leads to a ready pod a moment later. Whoever waits for the install must find the webhooks answering. */}}
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "toolremit.labels" "manager" | nindent 6 }}
  template:
    {{- include "toolremit.pod" (list . "manager") | nindent 4 }}
      containers:
      - name: manager
        image: {{ include "toolremit.image" (list . "manager") | quote }}
        args:
        - --namespace=$(POD_NAMESPACE)
        - --proxy-image=$(PROXY_IMAGE)
        - --image-pull-policy={{ .Values.image.pullPolicy }}
        - --cluster-domain={{ .Values.clusterDomain }}
        - --log-level={{ .Values.manager.logLevel }}
        {{- with .Values.issuer }}
        - {{ print "--issuer=" . | quote }}
        {{- end }}
        {{- if .Values.kubernetesCredentials.enabled }}
        - --kubernetes-credentials
        {{- end }}
        {{- if (.Values.gateway).enabled }}
        - --gateway
        {{- end }}
        {{- if .Values.ledger.spoolDuringOutage }}
        - --spool-during-outage
        {{- end }}
        {{- if .Values.monitoring.serverLabels }}
        - --metrics-server-labels
        {{- end }}
        {{- /* helm upgrade --reuse-values has no defaults for values that the previous chart lacked. */}}
        {{- $proxy := .Values.httpProxy | default dict }}
        {{- if $proxy.url }}
        - {{ print "--sidecar-http-proxy=" $proxy.url | quote }}
        - {{ print "--sidecar-no-proxy=" (join "," $proxy.noProxy) | quote }}
        {{- end }}
        {{- if (.Values.cni | default dict).enabled }}
        - --cni
        {{- end }}
        {{- if .Values.certManager.enabled }}
        - --cert-dir=/certificates
        {{- end }}
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
        - name: CONTAINER_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory, divisor: "1"}
        # A value of its own, which kustomize can rewrite as it does any image.
        - name: PROXY_IMAGE
          value: {{ include "toolremit.image" (list . "remit-proxy") | quote }}
        ports:
        - {name: webhooks, containerPort: 9443, protocol: TCP}
        - {name: feed, containerPort: 8443, protocol: TCP}
        - {name: jwks, containerPort: 8080, protocol: TCP}
        - {name: metrics, containerPort: 8082, protocol: TCP}
        {{- include "toolremit.container" (list . "manager") | nindent 8 }}
        {{- include "toolremit.drain" . | nindent 8 }}
      {{- if .Values.certManager.enabled }}
        volumeMounts:
        - {name: certificates, mountPath: /certificates, readOnly: true}
      volumes:
      - name: certificates
        secret: {secretName: toolremit-manager-tls}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-manager" "manager") | nindent 2 }}
spec:
  selector:
    {{- include "toolremit.labels" "manager" | nindent 4 }}
  ports:
  - {name: webhooks, port: 443, targetPort: webhooks, protocol: TCP}
  - {name: feed, port: 8443, targetPort: feed, protocol: TCP}
  - {name: jwks, port: 80, targetPort: jwks, protocol: TCP}
  - {name: metrics, port: 8082, targetPort: metrics, protocol: TCP}
{{- include "toolremit.disruptionBudget" (list . "manager") }}
