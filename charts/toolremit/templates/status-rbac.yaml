# The last manager to stop, or the ledger after the managers crash, clears what AgentRoles claim about
# their pods. An uninstall keeps these rights, because the manager's pod ends after the rest is deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolremit-status-reset
  {{- include "toolremit.keep" . | nindent 2 }}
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
  {{- include "toolremit.keep" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: toolremit-status-reset}
subjects:
- {kind: ServiceAccount, name: toolremit-manager, namespace: {{ quote .Release.Namespace }}}
- {kind: ServiceAccount, name: toolremit-ledger, namespace: {{ quote .Release.Namespace }}}
---
# remit status reads the Lease to learn whether a manager is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-lease-reader" "manager") | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [toolremit-manager]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-lease-reader" "manager") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolremit-lease-reader}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
