metadata:
  annotations:
    toolremit.dev/proxy-memory-limit: 128Mi
  labels:
    toolremit.dev/agent: "true"
  name: assistant
spec:
  automountServiceAccountToken: true
  containers:
  - env:
    - name: REMIT_URL
      value: http://127.0.0.1:7364
    image: example.com/agent
    name: agent
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
  initContainers:
  - env:
    - name: REMIT_FEED_URL
      value: https://toolremit-manager.toolremit-system.svc.cluster.local:8443
    - name: REMIT_LEDGER_URL
      value: https://toolremit-ledger.toolremit-system.svc.cluster.local:8443
    - name: REMIT_CA
      value: the CA
    - name: REMIT_POD
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.name
    - name: CONTAINER_MEMORY_LIMIT
      valueFrom:
        resourceFieldRef:
          divisor: "1"
          resource: limits.memory
    image: localhost/toolremit/remit-proxy:dev
    livenessProbe:
      failureThreshold: 6
      httpGet:
        path: /healthz
        port: 7365
      periodSeconds: 10
      timeoutSeconds: 5
    name: remit-proxy
    ports:
    - containerPort: 7365
      name: remit-metrics
    resizePolicy:
    - resourceName: memory
      restartPolicy: RestartContainer
    resources:
      limits:
        cpu: "1"
        memory: 128Mi
      requests:
        cpu: 10m
        memory: 32Mi
    restartPolicy: Always
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile:
        type: RuntimeDefault
    startupProbe:
      failureThreshold: 3600
      httpGet:
        path: /readyz
        port: 7365
      periodSeconds: 1
      timeoutSeconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run/toolremit/state
      name: remit-state
    - mountPath: /var/run/toolremit/tokens
      name: remit-tokens
      readOnly: true
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  volumes:
  - name: remit-tokens
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken:
          audience: toolremit.dev/feed
          expirationSeconds: 3600
          path: feed
      - serviceAccountToken:
          audience: toolremit.dev/ledger
          expirationSeconds: 3600
          path: ledger
  - emptyDir: {}
    name: remit-state
status: {}
