{{- /* helm upgrade --reuse-values has no defaults for values that the previous chart lacked. */}}
{{- $cni := .Values.cni | default dict }}
{{- if $cni.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "toolremit.metadata" (list . "toolremit-cni" "cni") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "toolremit.labels" "cni" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolremit.labels" "cni" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # The installer must start, and repair the plugin, while the node cannot create a pod network.
      hostNetwork: true
      nodeSelector:
        {{- toYaml (merge (dict "kubernetes.io/os" "linux") ($cni.nodeSelector | default dict)) | nindent 8 }}
      tolerations:
      - operator: Exists
      {{- with $cni.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      containers:
      - name: installer
        image: {{ include "toolremit.image" (list . "remit-proxy") | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [install-cni]
        resources:
          {{- toYaml ($cni.resources | default dict) | nindent 10 }}
        securityContext:
          runAsUser: 0
          runAsGroup: 0
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: spc_t}
          capabilities:
            drop: [ALL]
            # Some distributions' CNI directories do not belong to root. The other two lock a pod that
            # started before the plugin.
            add: [DAC_OVERRIDE, NET_ADMIN, SYS_ADMIN]
        readinessProbe:
          exec:
            command: [/remit-proxy, check-cni]
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: bin, mountPath: /host/bin}
        - {name: config, mountPath: /host/config}
        - {name: cache, mountPath: /host/cache, readOnly: true}
        - {name: netns, mountPath: /host/netns, readOnly: true, mountPropagation: HostToContainer}
      volumes:
      - name: bin
        hostPath: {path: {{ $cni.binaryDirectory | default "/opt/cni/bin" | quote }}, type: Directory}
      - name: config
        hostPath: {path: {{ $cni.configDirectory | default "/etc/cni/net.d" | quote }}, type: Directory}
      - name: cache
        hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}
      - name: netns
        hostPath: {path: /run/netns, type: DirectoryOrCreate}
{{- end }}
