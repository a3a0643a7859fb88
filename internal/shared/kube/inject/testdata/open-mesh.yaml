metadata:
  name: assistant
  labels: {toolremit.dev/agent: "true"}
spec:
  initContainers:
  - name: istio-init
    image: example.com/mesh
    securityContext:
      capabilities: {add: [NET_ADMIN, NET_RAW]}
  - {name: istio-proxy, image: example.com/mesh, restartPolicy: Always}
  - {name: migrate, image: example.com/migrate}
  containers:
  - {name: agent, image: example.com/agent}
