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
    image: example.com/agent
    name: agent
    resources: {}
    securityContext:
      capabilities:
        drop:
        - NET_RAW
  initContainers:
  - image: example.com/mesh
    name: istio-init
    resources: {}
    securityContext:
      capabilities:
        add:
        - NET_ADMIN
        - NET_RAW
  - image: example.com/mesh
    name: istio-proxy
    resources: {}
    restartPolicy: Always
  - args:
    - pin
    image: localhost/toolremit/remit-proxy:dev
    name: remit-pin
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
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: true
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
      capabilities:
        drop:
        - NET_RAW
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
