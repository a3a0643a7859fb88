metadata:
  name: assistant
  labels: {toolremit.dev/agent: "true"}
spec:
  initContainers:
  - {name: migrate, image: example.com/migrate}
  containers:
  - name: agent
    image: example.com/agent
    env:
    - {name: ANTHROPIC_BASE_URL, value: $(REMIT_URL)/servers/claude}
    securityContext:
      capabilities: {drop: [MKNOD, NET_RAW]}
    volumeMounts:
    - {name: kube-api-access-x7k2p, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
  volumes:
  - name: kube-api-access-x7k2p
    projected:
      sources:
      - serviceAccountToken: {path: token}
