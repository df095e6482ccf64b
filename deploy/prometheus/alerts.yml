groups:
  - name: nearfold
    rules:
      # Each audited call adds its own k times its own target to what was promised, so one rule
      # fits any mix of targets. The server gets five minutes to correct itself first.
      - alert: NearfoldRecallBelowTarget
        expr: |
          rate(nearfold_fidelity_neighbours_found_total[5m])
            / rate(nearfold_fidelity_neighbours_promised_total[5m]) < 0.99
          and increase(nearfold_fidelity_samples_total[5m]) >= 50
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.kind }} searches of {{ $labels.collection }} find
            {{ $value | humanizePercentage }} of the neighbours promised

      # Under ten audits in a quarter of an hour, although there were queries to audit.
      - alert: NearfoldMonitorStarved
        expr: |
          sum without (kind) (increase(nearfold_fidelity_samples_total[15m])) < 10
          and increase(nearfold_queries_total[15m]) >= 100
          and ignoring (collection) nearfold_monitor_budget > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: the recall of {{ $labels.collection }} is not being measured; raise --monitor-budget

      - alert: NearfoldBuildFailing
        expr: max_over_time(nearfold_build_failed[5m]) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: builds of {{ $labels.collection }} keep failing; `nearfold info` gives the error

      # Damage never heals by itself, so there is nothing to wait for.
      - alert: NearfoldItemsDamaged
        expr: nearfold_damaged_items > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.collection }} has damaged items ({{ $value }}); `nearfold info` names them,
            and an upsert or a delete repairs them
