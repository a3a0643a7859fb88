apiVersion: toolremit.dev/v1alpha1
kind: AgentRole
metadata: {name: assistant, namespace: violet}
spec:
  serviceAccounts: [assistant]
  clusterPermissions: [claude, read-wiki, edit-wiki]
