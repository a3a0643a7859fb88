---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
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
kind: Role
metadata:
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
