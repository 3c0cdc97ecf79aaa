# Prometheus alert rules. Load this file as it is, or set prometheusRule.enabled in the chart.
groups:
  - name: tidewater
    rules:
      - alert: TidewaterHasNoLeader
        expr: absent(tidewater_leader == 1) unless on() (min(tidewater_dry_run) == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica of Tidewater leads, so no node is added or removed.
          description: Read the pods' logs. Another autoscaler may hold the Lease.
      - alert: TidewaterIsHalted
        expr: tidewater_halted{cause!="paused"} == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Tidewater has stopped scaling: {{ $labels.cause }}."
          description: "`tidewater plan` gives the details."
      - alert: TidewaterIsPaused
        expr: tidewater_halted{cause="paused"} == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: Tidewater has been paused for four hours.
          description: Take the annotation tidewater.dev/paused off the status ConfigMap to resume.
      - alert: TidewaterCannotServePods
        expr: sum without (outcome) (tidewater_pending_pods{outcome=~"unserved|blocked"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No node can be bought for {{ $value }} pending pods."
          description: "`tidewater explain pod NAME` gives each group's reason."
      - alert: TidewaterOfferingIsUnavailable
        expr: tidewater_offering_held == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} cannot buy {{ $labels.offering }}: {{ $labels.cause }}."
          description: Run `tidewater check`. If the type is sold out, give the pool fallbacks.
      - alert: TidewaterServersDoNotJoin
        expr: increase(cluster_autoscaler_failed_scale_ups_total{reason="timeout"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A server was bought and never became a node.
          description: Check the pool's image, user data, network and firewall.
      - alert: TidewaterDrainsFail
        expr: increase(tidewater_aborted_removals_total{cause="failed"}[1h]) > 2
        labels: { severity: warning }
        annotations:
          summary: Removals keep being begun and undone.
          description: Look at the ScaleDownFailed events.
      - alert: TidewaterNearsItsPriceLimit
        expr: tidewater_fleet_price_monthly > ignoring (currency) group_left () (0.9 * tidewater_fleet_price_limit_monthly)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The fleet costs over 90% of limits.max_monthly_price.
          description: At the limit, pending pods buy nothing.
      - alert: TidewaterApiBudgetIsLow
        # The gauge is 0 until the first answer, and so on a standby.
        expr: tidewater_api_budget_remaining < 500 and ignoring (provider) (tidewater_leader == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The project of provider {{ $labels.provider }} has {{ $value }} API requests left."
          description: The CSI driver and the cloud controller share that budget. Find which of them spends it.
      - alert: TidewaterCannotReachItsCloud
        # Instances are listed every few minutes at least, so this needs no pending pod.
        expr: tidewater_notices{kind="provider_unavailable"} > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: A provider's instances cannot be listed, so its groups neither grow nor shrink.
          description: Run `tidewater check`. The token may have been revoked.
      - alert: TidewaterHasAStrayInstance
        expr: tidewater_notices{kind="stray_instance"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} instances are paid for that Tidewater will not remove."
          description: "`tidewater plan` names each, and `tidewater explain node NAME` says what would release it."
      - alert: TidewaterPodStaysPending
        expr: tidewater_notices{kind="pod_stays_pending"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A pod seems to fit a working node, and the scheduler does not put it there.
          description: The PodStaysPending event names it. Compare `tidewater explain pod NAME` with its FailedScheduling event.
      - alert: TidewaterCannotReadAnObject
        expr: tidewater_notices{kind="unreadable_object"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An object in the cluster cannot be decoded, and is set aside.
          description: The UnreadableObject event names it and the cause.
      - alert: TidewaterRegretsADisruption
        # A first hold may be over within minutes, so the alert outlasts it.
        expr: max_over_time(tidewater_notices{kind="disruption_regretted"}[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Pods were moved in vain, so their workloads are left alone for a while.
          description: The DisruptionRegretted event names them and what went wrong.
      - alert: TidewaterRotationStopped
        expr: tidewater_notices{kind="rotation_stopped"} > 0
        labels: { severity: warning }
        annotations:
          summary: A new node did not work, so its group replaces no more nodes for now.
          description: The RotationStopped event names the group and what went wrong.
      - alert: TidewaterRotationIsBlocked
        expr: tidewater_rotation_nodes{turn="blocked"} > 0
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.group }} are due to be replaced, and cannot be."
          description: "`tidewater plan` says what holds each, and what would help."
      - alert: TidewaterRunsOnOldSettings
        expr: tidewater_settings_stale == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: New settings are refused or waiting, and a pod that restarts would get them.
          description: The SettingsRefused or SettingsDelayed event has the cause.
      - alert: TidewaterNeedsARestart
        expr: tidewater_settings_awaiting_restart > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Some changed settings take effect only at the next start.
          description: The SettingsNeedRestart event names them.
