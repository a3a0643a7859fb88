# Generated from charts/toolremit/templates/rbac.yaml by make manifests. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/component: manager
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  name: toolremit-manager
  namespace: toolremit-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: ledger
    app.kubernetes.io/name: toolremit
  name: toolremit-ledger
  namespace: toolremit-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: manager
    app.kubernetes.io/name: toolremit
  name: toolremit-manager
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - pods
  - secrets
  - serviceaccounts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - toolremit
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - agentroles.toolremit.dev
  - clustertoolpermissions.toolremit.dev
  - clustertoolservers.toolremit.dev
  - toolapprovals.toolremit.dev
  - toolguardrails.toolremit.dev
  - toolpermissions.toolremit.dev
  - toolservers.toolremit.dev
  resources:
  - customresourcedefinitions
  verbs:
  - get
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resourceNames:
  - toolremit-agents
  resources:
  - networkpolicies
  verbs:
  - delete
  - update
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
- apiGroups:
  - toolremit.dev
  resources:
  - agentroles
  - clustertoolpermissions
  - clustertoolservers
  - toolguardrails
  - toolpermissions
  - toolservers
  verbs:
  - list
  - watch
- apiGroups:
  - toolremit.dev
  resources:
  - agentroles/status
  - clustertoolpermissions/status
  - clustertoolservers/status
  - toolguardrails/status
  - toolpermissions/status
  - toolservers/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: ledger
    app.kubernetes.io/name: toolremit
  name: toolremit-ledger
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - pods
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - toolremit-auditor
  resources:
  - serviceaccounts
  verbs:
  - get
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - toolremit.dev
  resources:
  - toolapprovals
  verbs:
  - create
  - delete
  - get
  - list
  - watch
- apiGroups:
  - toolremit.dev
  resources:
  - toolapprovals/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toolremit-manager
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: toolremit-manager
subjects:
- kind: ServiceAccount
  name: toolremit-manager
  namespace: "toolremit-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toolremit-ledger
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: ledger
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: toolremit-ledger
subjects:
- kind: ServiceAccount
  name: toolremit-ledger
  namespace: "toolremit-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: manager
    app.kubernetes.io/name: toolremit
  name: toolremit-manager
  namespace: toolremit-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - toolremit-ca
  - toolremit-gateway-key
  - toolremit-gateway-tls
  - toolremit-ledger-key
  - toolremit-ledger-tls
  - toolremit-signing-keys
  resources:
  - secrets
  verbs:
  - get
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - toolremit-manager
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: ledger
    app.kubernetes.io/name: toolremit
  name: toolremit-ledger
  namespace: toolremit-system
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - ""
  resourceNames:
  - toolremit-ledger-checkpoints
  resources:
  - configmaps
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resourceNames:
  - toolremit-ledger-key
  - toolremit-ledger-tls
  resources:
  - secrets
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolremit-manager
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: toolremit-manager
subjects:
- kind: ServiceAccount
  name: toolremit-manager
  namespace: "toolremit-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolremit-ledger
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: ledger
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: toolremit-ledger
subjects:
- kind: ServiceAccount
  name: toolremit-ledger
  namespace: "toolremit-system"
