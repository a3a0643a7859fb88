{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-self-signed" "") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-root" "") | nindent 2 }}
spec:
  isCA: true
  commonName: toolremit-root
  secretName: toolremit-root
  duration: 87600h0m0s
  # With the same key, a renewed root still vouches for the certificates that are being served.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: toolremit-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-root" "") | nindent 2 }}
spec:
  ca: {secretName: toolremit-root}
{{- end }}
{{- $components := list "manager" "ledger" }}
{{- if (.Values.gateway).enabled }}
{{- $components = append $components "gateway" }}
{{- end }}
{{- range $component := $components }}
{{- $name := print "toolremit-" $component }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "toolremit.metadata" (list $ $name $component) | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames:
  - {{ $name }}.{{ $.Release.Namespace }}.svc
  - {{ $name }}.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- toYaml ($.Values.certManager.issuerRef | default (dict "name" "toolremit-root")) | nindent 4 }}
{{- end }}
{{- end }}
