# What any team may give its agents: the handbook, the team's own wiki pages, and a model.
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: read-wiki}
spec:
  server: wiki
  namespaceSelector: {matchLabels: {tier: team}}
  credential: {secret: {name: wiki, key: token}}
  rules:
  - tools: [read_page]
    actions: [read]
    arguments:
      path: {paths: ["handbook/**", "teams/${agent.namespace}/**"]}
  limits: [{calls: 1000, window: 1h, per: Namespace}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: edit-wiki}
spec:
  server: wiki
  namespaceSelector: {matchLabels: {tier: team}}
  credential: {secret: {name: wiki, key: token}}
  rules:
  - tools: [edit_page]
    actions: [write]
    arguments:
      path: {paths: ["teams/${agent.namespace}/**"]}
  limits: [{calls: 100, window: 1h, per: Namespace}]
---
apiVersion: toolremit.dev/v1alpha1
kind: ClusterToolPermission
metadata: {name: claude}
spec:
  server: claude
  namespaceSelector: {matchLabels: {tier: team}}
  credential: {secret: {name: anthropic, key: token}}
  limits: [{tokens: 2000000, window: 24h, per: Namespace}]
