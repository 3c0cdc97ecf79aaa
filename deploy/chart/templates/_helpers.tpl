{{- define "tidewater.name" -}}
{{- contains "tidewater" .Release.Name | ternary .Release.Name (print .Release.Name "-tidewater") -}}
{{- end }}

{{- define "tidewater.selector" -}}
app.kubernetes.io/name: tidewater
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidewater.labels" -}}
{{ include "tidewater.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name and labels of every object. It ends inside the labels, so that more can follow. */}}
{{- define "tidewater.metadata" -}}
name: {{ include "tidewater.name" . }}
labels:
  {{- include "tidewater.labels" . | nindent 2 }}
{{- end }}

{{- define "tidewater.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tidewater.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
