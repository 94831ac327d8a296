{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "transom.name" . }}-agent
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  # The alerts expect job="transom".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "transom.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
{{- end }}
