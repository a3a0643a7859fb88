{{- /*
No caBundle is rendered: the manager or cert-manager owns that field, so an upgrade keeps it and a
sync sees no drift. Each rule states its scope, because a default inside a list would show as drift.
*/}}

{{- /* Takes (list $ NAME). */}}
{{- define "toolremit.webhook" -}}
name: {{ last . }}.toolremit.dev
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: toolremit-manager
    namespace: {{ quote (first .).Release.Namespace }}
{{- if eq (last .) "warn-policy" }}
# The manager fills in a secret path. With Fail, the API server's errors would show it to users.
failurePolicy: Ignore
{{- else }}
    path: /{{ last . }}
failurePolicy: Fail
{{- end }}
{{- end }}

{{- define "toolremit.onAgents" -}}
objectSelector:
  matchLabels:
    toolremit.dev/agent: "true"
{{- end }}

{{- /* Takes the resources. */}}
{{- define "toolremit.onNewSpecs" -}}
rules:
- apiGroups: [toolremit.dev]
  apiVersions: [v1alpha1]
  resources: [{{ . }}]
  operations: [CREATE, UPDATE]
  scope: "*"
matchConditions:
# Removing a finalizer needs no manager, so a namespace can always finish terminating.
- name: spec-is-new
  expression: request.operation == 'CREATE' || object.spec != oldObject.spec
{{- end }}

{{- define "toolremit.webhookMetadata" -}}
name: toolremit
labels:
  {{- include "toolremit.labels" "manager" | nindent 2 }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/toolremit-manager
{{- end }}
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "toolremit.webhookMetadata" . | nindent 2 }}
webhooks:
- {{ include "toolremit.webhook" (list . "mutate-pod") | indent 2 | trim }}
  {{- include "toolremit.onAgents" . | nindent 2 }}
  reinvocationPolicy: IfNeeded
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE], scope: Namespaced}
- {{ include "toolremit.webhook" (list . "mutate-toolapproval") | indent 2 | trim }}
  {{- include "toolremit.onNewSpecs" "toolapprovals" | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- /* An uninstall keeps the policy objects, so it keeps their admission too, which then denies every edit. */}}
  {{- $metadata := include "toolremit.webhookMetadata" . | fromYaml }}
  {{- toYaml (merge $metadata (include "toolremit.keep" . | fromYaml)) | nindent 2 }}
webhooks:
- {{ include "toolremit.webhook" (list . "validate-pod") | indent 2 | trim }}
  {{- include "toolremit.onAgents" . | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers, pods/status], operations: [UPDATE], scope: Namespaced}
  matchConditions:
  # Finalizers and the kubelet's status never wait for a manager.
  - name: confinement-may-change
    expression: >-
      request.operation != 'UPDATE' ||
      request.?subResource.orValue('') == 'ephemeralcontainers' ||
      object.metadata.?labels[?'toolremit.dev/agent'] != oldObject.metadata.?labels[?'toolremit.dev/agent'] ||
      object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image)
- {{ include "toolremit.webhook" (list . "validate-toolapproval") | indent 2 | trim }}
  {{- include "toolremit.onNewSpecs" "toolapprovals" | nindent 2 }}
{{- range list "validate-policy" "warn-policy" }}
- {{ include "toolremit.webhook" (list $ .) | indent 2 | trim }}
  {{- include "toolremit.onNewSpecs" "toolservers, toolpermissions, agentroles, toolguardrails, clustertoolservers, clustertoolpermissions" | nindent 2 }}
  # Whoever may edit a role can always stop it, with or without a manager.
  - name: does-more-than-suspend
    expression: >-
      request.operation == 'CREATE' || request.resource.resource != 'agentroles' ||
      !object.spec.?suspend.orValue(false) || oldObject.spec.exists(key, !(key in object.spec)) ||
      object.spec.exists(key, key != 'suspend' && (!(key in oldObject.spec) || object.spec[key] != oldObject.spec[key]))
{{- end }}
- {{ include "toolremit.webhook" (list . "validate-role-deletion") | indent 2 | trim }}
  rules:
  - {apiGroups: [toolremit.dev], apiVersions: [v1alpha1], resources: [agentroles], operations: [DELETE, UPDATE], scope: Namespaced}
  matchConditions:
  # A new owner lets the garbage collector delete the role.
  - name: deletes-or-adds-an-owner
    expression: >-
      request.operation == 'DELETE' ||
      object.metadata.?ownerReferences.orValue([]).exists(owner, !(owner in oldObject.metadata.?ownerReferences.orValue([])))
  # Whoever may use every permission needs no manager. Nor do the controllers that empty a namespace
  # and collect garbage, which may delete anything.
  - name: may-lift-restrictions
    expression: >-
      !authorizer.group('toolremit.dev').resource('toolpermissions').namespace(oldObject.metadata.namespace).check('use').allowed() &&
      !authorizer.group('*').resource('*').namespace(oldObject.metadata.namespace).check('delete').allowed()
