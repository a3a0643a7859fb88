apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: assistant, namespace: blue}
spec:
  serviceAccounts: [assistant]
  clusterPermissions: [claude, read-wiki, edit-wiki]
