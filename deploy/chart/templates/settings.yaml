{{- range $name, $provider := .Values.settings.providers }}
  {{- range $section := prepend ($provider.pools | default list) $provider }}
    {{- range $key := list "token" "cloud_init" "secret_access_key" }}
      {{- if get $section $key }}
        {{- fail (printf "settings.providers.%s: %s would be stored in a ConfigMap; use hetznerToken, filesSecretName or env" $name $key) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "tidewater.metadata" . | nindent 2 }}
data:
  tidewater.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
