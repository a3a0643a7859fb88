# Generated from charts/toolremit/templates/user-roles.yaml by make manifests. Do not edit.
---
# Only reading is aggregated: whoever may edit an agent's pods must not thereby edit its remit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-viewer
  labels:
    app.kubernetes.io/name: toolremit
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [toolremit.dev]
  resources: [toolservers, toolpermissions, agentroles, toolguardrails, clustertoolservers, clustertoolpermissions]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-policy-author
  labels:
    app.kubernetes.io/name: toolremit
rules:
- apiGroups: [toolremit.dev]
  resources: [toolservers, toolpermissions]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [toolremit.dev]
  resources: [agentroles]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-role-binder
  labels:
    app.kubernetes.io/name: toolremit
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-approver
  labels:
    app.kubernetes.io/name: toolremit
rules:
- apiGroups: [toolremit.dev]
  resources: [toolapprovals]
  verbs: [get, list, watch, update, patch, approve]
---
# remit audit shows the ledger a token of this powerless ServiceAccount. Bound in Toolremit's own
# namespace or in the whole cluster, the role reads the records of all namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-auditor
  labels:
    app.kubernetes.io/name: toolremit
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
# The way to the ledger through the API server. It grants no records: the ledger checks its own token.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toolremit-ledger-proxy
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: ledger
rules:
- apiGroups: [""]
  resources: [services/proxy]
  resourceNames: ["https:toolremit-ledger:8443"]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolremit-ledger-proxy
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: ledger
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolremit-ledger-proxy}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# Kubernetes' edit and admin roles may request any ServiceAccount's token, directly or by running a pod.
# This outlasts an uninstall, as the audit trail does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolremit-auditor-tokens
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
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
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: toolremit-auditor-tokens
  validationActions: [Deny]
