# Generated from charts/toolremit/templates/status-rbac.yaml by make manifests. Do not edit.
---
# The last manager to stop, or the ledger after the managers crash, clears what AgentRoles claim about
# their pods. An uninstall keeps these rights, because the manager's pod ends after the rest is deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-status-reset
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
- apiGroups: [toolremit.dev]
  resources: [agentroles]
  verbs: [list]
- apiGroups: [toolremit.dev]
  resources: [agentroles/status]
  verbs: [patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [toolremit-manager]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: toolremit-status-reset
  labels:
    app.kubernetes.io/name: toolremit
    toolremit.dev/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toolremit-status-reset}
subjects:
- {kind: ServiceAccount, name: toolremit-manager, namespace: "toolremit-system"}
- {kind: ServiceAccount, name: toolremit-ledger, namespace: "toolremit-system"}
---
# remit status reads the Lease to learn whether a manager is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toolremit-lease-reader
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: manager
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [toolremit-manager]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolremit-lease-reader
  namespace: "toolremit-system"
  labels:
    app.kubernetes.io/name: toolremit
    app.kubernetes.io/component: manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolremit-lease-reader}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
