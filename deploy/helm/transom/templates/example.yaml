{{- if .Values.example.enabled }}
{{- $name := printf "%s-demo" (include "transom.name" .) }}
# Gives rank 0's pod a name in DNS. The pods are on their nodes' network, so that name leads to
# the agent of rank 0's node.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: {{ $name }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
spec:
  completionMode: Indexed
  completions: {{ .Values.example.ranks }}
  parallelism: {{ .Values.example.ranks }}
  # A rank cannot rejoin a job that has started.
  backoffLimit: 0
  template:
    spec:
      {{- include "transom.pod" . | nindent 6 }}
      subdomain: {{ $name }}
      restartPolicy: Never
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {job-name: {{ $name }}}
      containers:
        - name: rank
          {{- include "transom.image" . | nindent 10 }}
          args: [demo]
          # Kubernetes gives the rank, as JOB_COMPLETION_INDEX.
          env:
            - {name: TRANSOM_JOB, value: {{ $name }}}
            - {name: TRANSOM_SIZE, value: {{ .Values.example.ranks | quote }}}
            - {name: TRANSOM_ROOT, value: {{ $name }}-0.{{ $name }}.{{ .Release.Namespace }}.svc}
            - {name: TRANSOM_AGENT, value: /run/transom/agent.sock}
            # The Job's uid keeps out pods of other namespaces that run as the same user.
            - name: TRANSOM_SECRET
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['controller-uid']"}
          securityContext:
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/transom, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: {{ .Values.socketDirectory | quote }}, type: Directory}
{{- end }}
