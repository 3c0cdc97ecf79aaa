image:
  # Required. A released chart has it filled in.
  repository: ""
  # By default v and the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The settings file, as in docs/settings.md. It becomes a ConfigMap, so it may hold no secret. The roles follow its
# `namespace`, `leader_election.lease_name` and `reporting.status_name`: set those here, not in `args`.
settings: {}

# Flags, which override the settings.
args: []

# An existing Secret whose key is mounted as HCLOUD_TOKEN_FILE. Set the name to "" if you do not use Hetzner.
hetznerToken:
  secretName: hcloud
  key: token

# An existing Secret whose keys become files in /etc/tidewater/secrets: user data, further tokens, certificates.
filesSecretName: ""

# More variables, in a container's own form.
env: []
envFrom: []

# Lets Tidewater delete a claim whose local volume its owner has marked as disposable. Without it such nodes stay.
deleteClaims: false

# Lets Tidewater patch pods and read Deployments, which `settings.drain.surge_single_replicas` needs.
allowSurge: false

# Lets Tidewater patch pods, so that a Deployment which scales in deletes its pods on unneeded nodes first.
steerScaleIn: false

serviceAccount:
  # Such as eks.amazonaws.com/role-arn.
  annotations: {}

# Both need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# One leads and the other stands by.
replicas: 2
priorityClassName: system-cluster-critical
podAnnotations: {}
podLabels: {}
resources:
  requests:
    cpu: 20m
    memory: 64Mi
nodeSelector: {}
tolerations:
  - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
  - { key: CriticalAddonsOnly, operator: Exists }
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 50
        preference:
          matchExpressions:
            - { key: node-role.kubernetes.io/control-plane, operator: Exists }
