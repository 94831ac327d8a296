apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "transom.name" . }}-agent
  labels:
    {{- include "transom.selector" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "transom.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "transom.selector" . | nindent 8 }}
    spec:
      {{- include "transom.pod" . | nindent 6 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | int }}
      containers:
        - name: agent
          {{- include "transom.image" . | nindent 10 }}
          args:
            - agent
            - --key-file=/etc/transom/key/cluster.key
            - --listen=0.0.0.0:{{ .Values.peerPort }}
            - --metrics=0.0.0.0:{{ .Values.metricsPort }}
            {{- range $key, $value := .Values.settings }}
            {{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
            {{- /* Helm would print a large number with an exponent. */}}
            {{- if kindIs "float64" $value }}{{ $value = toJson $value }}{{ end }}
            - {{ printf "--%s=%v" $key $value | quote }}
            {{- end }}
          env:
            - name: TRANSOM_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: peers, containerPort: {{ .Values.peerPort }}}
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            # Only root keeps an added capability, and it owns the key and the socket's directory.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            {{- end }}
          volumeMounts:
            - {name: socket, mountPath: /run/transom}
            - {name: key, mountPath: /etc/transom/key, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: {{ .Values.socketDirectory | quote }}, type: DirectoryOrCreate}
        - name: key
          secret: {secretName: {{ .Values.keySecret | quote }}, defaultMode: 256}
