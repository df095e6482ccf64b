# promtool test rules deploy/prometheus/alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: a lasting shortfall fires, but not a kept promise, a brief dip or a handful of samples
    interval: 1m
    input_series:
      - { series: 'nearfold_fidelity_samples_total{collection="short", kind="filtered"}', values: 0+100x20 }
      - { series: 'nearfold_fidelity_neighbours_promised_total{collection="short", kind="filtered"}', values: 0+900x20 }
      - { series: 'nearfold_fidelity_neighbours_found_total{collection="short", kind="filtered"}', values: 0+810x20 }
      - { series: 'nearfold_fidelity_samples_total{collection="short", kind="plain"}', values: 0+100x20 }
      - { series: 'nearfold_fidelity_neighbours_promised_total{collection="short", kind="plain"}', values: 0+800x20 }
      - { series: 'nearfold_fidelity_neighbours_found_total{collection="short", kind="plain"}', values: 0+810x20 }
      - { series: 'nearfold_fidelity_samples_total{collection="dip", kind="plain"}', values: 0+100x20 }
      - { series: 'nearfold_fidelity_neighbours_promised_total{collection="dip", kind="plain"}', values: 0+990x20 }
      - { series: 'nearfold_fidelity_neighbours_found_total{collection="dip", kind="plain"}', values: 0+995x11 11800+995x8 }
      - { series: 'nearfold_fidelity_samples_total{collection="quiet", kind="plain"}', values: 0+1x20 }
      - { series: 'nearfold_fidelity_neighbours_promised_total{collection="quiet", kind="plain"}', values: 0+9x20 }
      - { series: 'nearfold_fidelity_neighbours_found_total{collection="quiet", kind="plain"}', values: 0+8x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: NearfoldRecallBelowTarget
        exp_alerts:
          - exp_labels: { severity: warning, collection: short, kind: filtered }
            exp_annotations:
              summary: filtered searches of short find 90% of the neighbours promised

  - name: traffic without audits fires, unless the monitor is switched off
    interval: 1m
    input_series:
      - { series: 'nearfold_monitor_budget{instance="on"}', values: 0.05x30 }
      - { series: 'nearfold_queries_total{instance="on", collection="starved"}', values: 0+500x30 }
      - { series: 'nearfold_fidelity_samples_total{instance="on", collection="starved", kind="plain"}', values: 7x30 }
      - { series: 'nearfold_queries_total{instance="on", collection="audited"}', values: 0+500x30 }
      - { series: 'nearfold_fidelity_samples_total{instance="on", collection="audited", kind="plain"}', values: 0+50x30 }
      - { series: 'nearfold_fidelity_samples_total{instance="on", collection="audited", kind="feedback"}', values: 0x30 }
      - { series: 'nearfold_queries_total{instance="on", collection="idle"}', values: 900x30 }
      - { series: 'nearfold_fidelity_samples_total{instance="on", collection="idle", kind="plain"}', values: 7x30 }
      - { series: 'nearfold_monitor_budget{instance="off"}', values: 0x30 }
      - { series: 'nearfold_queries_total{instance="off", collection="starved"}', values: 0+500x30 }
      - { series: 'nearfold_fidelity_samples_total{instance="off", collection="starved", kind="plain"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: NearfoldMonitorStarved
        exp_alerts:
          - exp_labels: { severity: warning, instance: "on", collection: starved }
            exp_annotations:
              summary: the recall of starved is not being measured; raise --monitor-budget

  - name: a build that fails between retries fires, but not one that failed once
    interval: 1m
    input_series:
      - { series: 'nearfold_build_failed{collection="failing"}', values: 1 1 0 1 1 0 1 1 0 1 1 0 1 }
      - { series: 'nearfold_build_failed{collection="once"}', values: 1 0x11 }
    alert_rule_test:
      - eval_time: 12m
        alertname: NearfoldBuildFailing
        exp_alerts:
          - exp_labels: { severity: warning, collection: failing }
            exp_annotations:
              summary: builds of failing keep failing; `nearfold info` gives the error

  - name: a damaged item fires at once, and until it is repaired
    interval: 1m
    input_series:
      - { series: 'nearfold_damaged_items{collection="damaged"}', values: 0 0 0 1 }
      - { series: 'nearfold_damaged_items{collection="repaired"}', values: 0 2 2 0 }
      - { series: 'nearfold_damaged_items{collection="sound"}', values: 0x3 }
    alert_rule_test:
      - eval_time: 3m
        alertname: NearfoldItemsDamaged
        exp_alerts:
          - exp_labels: { severity: critical, collection: damaged }
            exp_annotations:
              summary: >-
                damaged has damaged items (1); `nearfold info` names them,
                and an upsert or a delete repairs them
