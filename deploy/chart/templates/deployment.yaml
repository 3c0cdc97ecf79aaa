{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- /* Only these settings are read once, so only a change of them replaces the pods. */}}
{{- $atStart := pick .Values.settings "address" "cluster_id" "dashboard_address" "dry_run" "kubernetes" "leader_election" "namespace" "reporting" }}
{{- $_ := set $atStart "log_format" (.Values.settings.log).format }}
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "tidewater.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tidewater.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "tidewater.labels" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ merge (dict "tidewater.dev/settings" (toJson $atStart | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "tidewater.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tidewater.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tidewater
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default (print "v" .Chart.AppVersion)) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          args: {{ toJson .Values.args }}
          env:
            # A variable, not a flag, so that `kubectl exec ... tidewater explain` finds the settings too.
            - name: TIDEWATER_CONFIG
              value: /etc/tidewater/settings/tidewater.yaml
            {{- if .Values.hetznerToken.secretName }}
            # A file, so that a new token needs no restart. The empty variable keeps envFrom from overriding it.
            - { name: HCLOUD_TOKEN_FILE, value: /etc/tidewater/hetzner/token }
            - { name: HCLOUD_TOKEN, value: "" }
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - { name: metrics, containerPort: 8085 }
          livenessProbe:
            httpGet: { path: /health-check, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health-check, port: metrics }
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/tidewater/settings, readOnly: true }
            {{- if .Values.hetznerToken.secretName }}
            - { name: hetzner, mountPath: /etc/tidewater/hetzner, readOnly: true }
            {{- end }}
            {{- if .Values.filesSecretName }}
            - { name: secrets, mountPath: /etc/tidewater/secrets, readOnly: true }
            {{- end }}
      volumes:
        - name: settings
          configMap: { name: {{ include "tidewater.name" . }} }
        {{- with .Values.hetznerToken.secretName }}
        - name: hetzner
          secret:
            secretName: {{ quote . }}
            items: [{ key: {{ quote $.Values.hetznerToken.key }}, path: token }]
        {{- end }}
        {{- with .Values.filesSecretName }}
        - name: secrets
          secret: { secretName: {{ quote . }} }
        {{- end }}
  # A replica whose settings are refused ends within moments, and must not replace one that works.
  minReadySeconds: 30
---
# Without a budget, a pod in kube-system keeps its node for an hour.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "tidewater.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tidewater.selector" . | nindent 6 }}
