metadata:
  name: assistant
  labels: {toolremit.dev/agent: "true"}
  annotations: {toolremit.dev/proxy-memory-limit: 128Mi}
spec:
  automountServiceAccountToken: true
  securityContext: {runAsNonRoot: true}
  containers:
  - name: agent
    image: example.com/agent
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
