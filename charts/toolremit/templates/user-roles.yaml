{{- /* Takes (list NAME AGGREGATE-TO). */}}
{{- define "toolremit.userRole" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-{{ first . }}
  labels:
    {{- include "toolremit.labels" "" | nindent 4 }}
    {{- with last . }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
{{- end -}}

# Only reading is aggregated: whoever may edit an agent's pods must not thereby edit its remit.
{{ include "toolremit.userRole" (list "viewer" "view") }}
rules:
- apiGroups: [toolremit.dev]
  resources: [toolservers, toolpermissions, agentroles, toolguardrails, clustertoolservers, clustertoolpermissions]
  verbs: [get, list, watch]
---
{{ include "toolremit.userRole" (list "policy-author" "") }}
rules:
- apiGroups: [toolremit.dev]
  resources: [toolservers, toolpermissions]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [toolremit.dev]
  resources: [agentroles]
  verbs: [get, list, watch]
---
{{ include "toolremit.userRole" (list "role-binder" "") }}
rules:
- apiGroups: [toolremit.dev]
  resources: [agentroles]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [toolremit.dev]
  resources: [toolpermissions]
  verbs: [get, list, watch, use]
- apiGroups: [toolremit.dev]
  resources: [toolservers]
  verbs: [get, list, watch]
---
{{ include "toolremit.userRole" (list "approver" "") }}
rules:
- apiGroups: [toolremit.dev]
  resources: [toolapprovals]
  verbs: [get, list, watch, update, patch, approve]
---
# remit audit shows the ledger a token of this powerless ServiceAccount. Bound in Toolremit's own
# namespace or in the whole cluster, the role reads the records of all namespaces.
{{ include "toolremit.userRole" (list "auditor" "") }}
rules:
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [toolremit-auditor]
  verbs: [create]
- apiGroups: [toolremit.dev]
  resources: [auditrecords]
  verbs: [read]
- apiGroups: [toolremit.dev]
  resources: [toolapprovals]
  verbs: [get, list, watch]
---
# Kubernetes' edit and admin roles may request any ServiceAccount's token, directly or by running a pod.
# This outlasts an uninstall, as the audit trail does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-auditor-tokens
  {{- include "toolremit.keep" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [serviceaccounts/token]
      resourceNames: [toolremit-auditor]
      operations: [CREATE]
      scope: Namespaced
  validations:
  - expression: authorizer.group('toolremit.dev').resource('auditrecords').namespace(request.namespace).check('read').allowed()
    reason: Forbidden
    message: This token reads the audit trail. Bind the ClusterRole toolremit-auditor, or grant the verb read on auditrecords.toolremit.dev.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolremit-auditor-tokens
  {{- include "toolremit.keep" . | nindent 2 }}
spec:
  policyName: toolremit-auditor-tokens
  validationActions: [Deny]
---
# The way to the ledger through the API server. It grants no records: the ledger checks its own token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-ledger-proxy" "ledger") | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["https:toolremit-ledger:8443"]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-ledger-proxy" "ledger") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolremit-ledger-proxy}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
