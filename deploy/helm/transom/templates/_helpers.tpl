{{/* Short enough to take a suffix and a rank, and still be a host name. */}}
{{- define "transom.name" -}}
{{ .Release.Name | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "transom.selector" -}}
app.kubernetes.io/name: transom
app.kubernetes.io/component: agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "transom.image" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
image: {{ printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What the agents' pods and the example's have in common. */}}
{{- define "transom.pod" -}}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
automountServiceAccountToken: false
# A Service named transom-something would set variables that look like settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}
