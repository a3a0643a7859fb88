metadata:
  labels:
    toolremit.dev/agent: "true"
  name: assistant
spec:
  automountServiceAccountToken: false
  containers:
  - env:
    - name: REMIT_URL
      value: http://127.0.0.1:7364
    - name: ANTHROPIC_BASE_URL
      value: $(REMIT_URL)/servers/claude
    image: example.com/agent
    name: agent
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - MKNOD
        - NET_RAW
        - NET_ADMIN
        - SETGID
        - SETUID
  initContainers:
  - args:
    - lock
    env:
    - name: REMIT_SIDECAR_USER
      value: RANDOM
    image: localhost/toolremit/remit-proxy:dev
    name: remit-lock
    resources:
      limits:
        cpu: "1"
        memory: 256Mi
      requests:
        cpu: 10m
        memory: 32Mi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        add:
        - NET_ADMIN
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsGroup: RANDOM
      runAsNonRoot: false
      runAsUser: 0
      seccompProfile:
        type: RuntimeDefault
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /var/run/toolremit/state
      name: remit-state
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
    - name: REMIT_EGRESS
      value: locked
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
        memory: 256Mi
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
      runAsGroup: RANDOM
      runAsNonRoot: true
      runAsUser: RANDOM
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
    - mountPath: /etc/hosts
      name: remit-state
      readOnly: true
      subPath: hosts
    - mountPath: /etc/resolv.conf
      name: remit-state
      readOnly: true
      subPath: resolv.conf
  - env:
    - name: REMIT_URL
      value: http://127.0.0.1:7364
    image: example.com/migrate
    name: migrate
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - NET_ADMIN
        - NET_RAW
        - SETGID
        - SETUID
  securityContext:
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
