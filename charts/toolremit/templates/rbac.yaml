{{- /* The rules in files/rbac come from the markers beside the code that needs them. */}}
{{- range $component := list "manager" "ledger" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "toolremit.metadata" (list $ (print "toolremit-" $component) $component) | fromYaml }}
  {{- if eq $component "manager" }}
  {{- /* The last manager resets status while an uninstall stops it, and its token must stay valid for that. */}}
  {{- $metadata = merge $metadata (include "toolremit.keep" $ | fromYaml) }}
  {{- end }}
  {{- toYaml $metadata | nindent 2 }}
{{- range $.Files.Get (printf "files/rbac/%s.yaml" $component) | splitList "---\n" | compact }}
{{- $role := fromYaml . }}
{{- $_ := set $role.metadata "labels" (include "toolremit.labels" $component | fromYaml) }}
{{- if eq $role.kind "Role" }}
{{- $_ := set $role.metadata "namespace" $.Release.Namespace }}
{{- end }}
---
{{ toYaml $role }}
---
{{ include "toolremit.binding" (list $ $component $role.kind $role.metadata.name) }}
{{- end }}
{{- end }}
{{- if .Values.kubernetesCredentials.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-kubernetes-credentials
  labels:
    {{- include "toolremit.labels" "manager" | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [escalate, bind]
---
{{ include "toolremit.binding" (list . "manager" "ClusterRole" "toolremit-kubernetes-credentials") }}
{{- end }}
