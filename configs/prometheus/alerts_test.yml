# Run with: promtool test rules alerts_test.yml
# In each case the gateway "bad" must raise the alert, and the others, which look much like it, must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an agent that stays away is reported, and a short gap is not
    interval: 1m
    input_series:
      - { series: 'up{job="edge-agent", instance="bad"}', values: 1 0x10 }
      - { series: 'up{job="edge-agent", instance="gap"}', values: 1x7 0x3 }
      - { series: 'up{job="other", instance="other"}', values: 0x11 }
    alert_rule_test:
      - eval_time: 10m
        alertname: EdgeAgentDown
        exp_alerts:
          - exp_labels: { severity: critical, job: edge-agent, instance: bad }
            exp_annotations: { summary: bad cannot be scraped }

  - name: a restart loop is reported, and an upgrade is not
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="edge-agent", instance="bad"}', values: 0+60x10 }
      - { series: 'process_start_time_seconds{job="edge-agent", instance="upgraded"}', values: 0x5 300x5 }
    alert_rule_test:
      - eval_time: 10m
        alertname: EdgeAgentRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: edge-agent, instance: bad }
            exp_annotations: { summary: bad keeps restarting }

  - name: a halved rate is reported, and a dip, a restart or a sparse source is not
    interval: 1m
    input_series:
      - { series: 'edge_readings_accepted_total{instance="bad", source="s"}', values: 0+600x90 54200+200x30 }
      - { series: 'edge_readings_accepted_total{instance="dip", source="s"}', values: 0+600x90 54400+400x30 }
      - { series: 'edge_readings_accepted_total{instance="restart", source="s"}', values: 0+600x99 0+600x21 }
      - { series: 'edge_readings_accepted_total{instance="sparse", source="s"}', values: 0+1x90 90x30 }
    alert_rule_test:
      - eval_time: 112m
        alertname: EdgeThroughputHalved
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, source: s }
            exp_annotations: { summary: "bad: source s is at under half of its recent rate" }

  - name: a growing backlog is reported, and one that drains or is young is not
    interval: 1m
    input_series:
      - { series: 'edge_backlog_readings{instance="bad", upstream="u"}', values: 0+100x30 }
      - { series: 'edge_backlog_age_seconds{instance="bad", upstream="u"}', values: 0+60x30 }
      - { series: 'edge_backlog_readings{instance="draining", upstream="u"}', values: 9000-100x30 }
      - { series: 'edge_backlog_age_seconds{instance="draining", upstream="u"}', values: 3000-30x30 }
      - { series: 'edge_backlog_readings{instance="young", upstream="u"}', values: 0+100x30 }
      - { series: 'edge_backlog_age_seconds{instance="young", upstream="u"}', values: 60x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: EdgeBacklogGrowing
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, upstream: u }
            exp_annotations: { summary: "bad: upstream u is falling behind" }

  - name: a backlog older than an hour is reported
    interval: 1m
    input_series:
      - { series: 'edge_backlog_age_seconds{instance="bad", upstream="u"}', values: 3500+60x10 }
      - { series: 'edge_backlog_age_seconds{instance="younger", upstream="u"}', values: 2900+60x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: EdgeBacklogOld
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, upstream: u }
            exp_annotations: { summary: "bad: readings have waited over an hour for upstream u" }

  - name: a spool full of undelivered readings is reported, and one full of delivered ones is not
    interval: 1m
    input_series:
      - { series: 'edge_spool_undelivered_bytes{instance="bad"}', values: 850x10 }
      - { series: 'edge_spool_max_bytes{instance="bad"}', values: 1000x10 }
      - { series: 'edge_spool_bytes{instance="delivered"}', values: 950x10 }
      - { series: 'edge_spool_undelivered_bytes{instance="delivered"}', values: 10x10 }
      - { series: 'edge_spool_max_bytes{instance="delivered"}', values: 1000x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: EdgeSpoolNearlyFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations: { summary: "bad: the spool is 85% full" }

  - name: blocked intake is reported unless it passes
    interval: 1m
    input_series:
      - { series: 'edge_intake_blocked{instance="bad"}', values: 0 1x4 }
      - { series: 'edge_intake_blocked{instance="passing"}', values: 0 1 0 1 0 1 }
    alert_rule_test:
      - eval_time: 5m
        alertname: EdgeIntakeBlocked
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations: { summary: "bad: a full spool or disk holds senders back" }

  - name: an overdue checkpoint is reported, and that of an idle or just woken agent is not
    interval: 1m
    input_series:
      - { series: 'edge_checkpoint_age_seconds{instance="bad"}', values: 0+60x100 }
      - { series: 'edge_checkpoint_pending{instance="bad"}', values: 1x100 }
      - { series: 'edge_checkpoint_age_seconds{instance="idle"}', values: 0+60x100 }
      - { series: 'edge_checkpoint_pending{instance="idle"}', values: 0x100 }
      - { series: 'edge_checkpoint_age_seconds{instance="woken"}', values: 0+60x100 }
      - { series: 'edge_checkpoint_pending{instance="woken"}', values: 0x94 1x5 }
    alert_rule_test:
      - eval_time: 100m
        alertname: EdgeCheckpointStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "bad: no checkpoint has completed for over an hour" }

  - name: an upstream that stays down is reported, and a reconnect is not
    interval: 1m
    input_series:
      - { series: 'edge_upstream_connected{instance="bad", upstream="u"}', values: 1 0x14 }
      - { series: 'edge_upstream_connected{instance="reconnect", upstream="u"}', values: 1x12 0x2 }
    alert_rule_test:
      - eval_time: 15m
        alertname: EdgeUpstreamDown
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, upstream: u }
            exp_annotations: { summary: "bad: upstream u is not connected" }

  - name: a rise in rejects is reported, and steady noise or one bad frame is not
    interval: 1m
    input_series:
      - { series: 'edge_frames_rejected_total{instance="bad", source="s", reason="checksum"}', values: 0x90 30+30x20 }
      - { series: 'edge_frames_rejected_total{instance="bad", source="s", reason="sync"}', values: 0+1x111 }
      - { series: 'edge_frames_rejected_total{instance="noisy", source="s", reason="sync"}', values: 0+30x111 }
      - { series: 'edge_frames_rejected_total{instance="once", source="s", reason="sync"}', values: 0x95 1x15 }
    alert_rule_test:
      - eval_time: 105m
        alertname: EdgeRejectsRising
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, source: s }
            exp_annotations: { summary: "bad: source s rejects more than twice as much as before" }

  - name: one dropped reading is reported, and an old or an intended drop is not
    interval: 1m
    input_series:
      - { series: 'edge_readings_dropped_total{instance="bad", upstream="u", reason="too_large"}', values: 0x25 1x5 }
      - { series: 'edge_readings_dropped_total{instance="old", upstream="u", reason="too_large"}', values: 0 9x30 }
      - { series: 'edge_readings_dropped_total{instance="meant", upstream="u", reason="rule"}', values: 0+5x31 }
    alert_rule_test:
      - eval_time: 30m
        alertname: EdgeReadingsDropped
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, upstream: u, reason: too_large }
            exp_annotations: { summary: "bad: readings for upstream u were dropped (too_large)" }

  - name: a failed scrape does not bring an old drop back
    interval: 1m
    input_series:
      - { series: 'edge_readings_dropped_total{instance="old", upstream="u", reason="too_large"}', values: 3x29 stale 3x20 }
    alert_rule_test:
      - { eval_time: 45m, alertname: EdgeReadingsDropped, exp_alerts: [] }

  - name: a new process that drops as many readings as the last one is reported
    interval: 1m
    input_series:
      - { series: 'edge_readings_dropped_total{instance="bad", upstream="u", reason="damaged"}', values: 1x29 _x30 1x30 }
      - { series: 'process_start_time_seconds{instance="bad"}', values: 0x29 _x30 3600x30 }
    alert_rule_test:
      - eval_time: 65m
        alertname: EdgeReadingsDropped
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, upstream: u, reason: damaged }
            exp_annotations: { summary: "bad: readings for upstream u were dropped (damaged)" }
      - { eval_time: 80m, alertname: EdgeReadingsDropped, exp_alerts: [] }

  - name: readings dropped before the first scrape are reported
    interval: 1m
    input_series:
      - { series: 'edge_readings_dropped_total{instance="bad", upstream="u", reason="damaged"}', values: _x25 7x5 }
      - { series: 'edge_readings_dropped_total{instance="new", upstream="u", reason="damaged"}', values: _x25 0x5 }
    alert_rule_test:
      - eval_time: 30m
        alertname: EdgeReadingsDropped
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, upstream: u, reason: damaged }
            exp_annotations: { summary: "bad: readings for upstream u were dropped (damaged)" }

  - name: discarded readings and lost datagrams are reported
    interval: 1m
    input_series:
      - { series: 'edge_readings_discarded_total{instance="bad", source="serial"}', values: 0x25 4x5 }
      - { series: 'edge_datagrams_lost_total{instance="bad", source="udp"}', values: 0x25 4x5 }
      - { series: 'edge_datagrams_lost_total{instance="old", source="udp"}', values: 0 4x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: EdgeInputLost
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, source: serial }
            exp_annotations: { summary: "bad: source serial lost input that could not be held back" }
          - exp_labels: { severity: critical, instance: bad, source: udp }
            exp_annotations: { summary: "bad: source udp lost input that could not be held back" }

  - name: a refused reload is reported until one succeeds
    interval: 1m
    input_series:
      - { series: 'edge_config_reload_refused{instance="bad"}', values: 0 1x60 }
      - { series: 'edge_config_reload_refused{instance="mended"}', values: 0 1x50 0x9 }
    alert_rule_test:
      - eval_time: 60m
        alertname: EdgeReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "bad: a reload was refused, and the old config runs on" }

  - name: a problem is reported if it lasts
    interval: 1m
    input_series:
      - { series: 'edge_problems{instance="bad"}', values: 0x9 1x10 2x10 }
      - { series: 'edge_problems{instance="brief"}', values: 0x19 1x11 }
      - { series: 'edge_problems{instance="mended"}', values: 1x24 0x6 }
    alert_rule_test:
      - eval_time: 30m
        alertname: EdgeProblems
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: "bad: data does not flow as configured, and `edge-agent status` says why" }

  - name: a device that often fails to answer is reported, and a rare miss or a short outage is not
    interval: 1m
    input_series:
      - { series: 'edge_polls_unanswered_total{instance="bad", source="meters"}', values: 0+3x60 }
      - { series: 'edge_readings_accepted_total{instance="bad", source="meters"}', values: 0+15x60 }
      - { series: 'edge_polls_unanswered_total{instance="rare", source="meters"}', values: 0+1x60 }
      - { series: 'edge_readings_accepted_total{instance="rare", source="meters"}', values: 0+17x60 }
      - { series: 'edge_polls_unanswered_total{instance="brief", source="meters"}', values: 0x45 18 36x13 }
      - { series: 'edge_readings_accepted_total{instance="brief", source="meters"}', values: 0+18x45 810 810+18x13 }
      - { series: 'edge_polls_unanswered_total{instance="idle", source="plant"}', values: 0x60 }
      - { series: 'edge_readings_accepted_total{instance="idle", source="plant"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 58m
        alertname: EdgePollsUnanswered
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, source: meters }
            exp_annotations: { summary: "bad: over a tenth of the polls of source meters get no answer" }

  - name: rounds that keep overrunning are reported, and one is not
    interval: 1m
    input_series:
      - { series: 'edge_polls_skipped_total{instance="bad", source="meters"}', values: 0+1x60 }
      - { series: 'edge_polls_skipped_total{instance="once", source="meters"}', values: 0x49 3x10 }
    alert_rule_test:
      - eval_time: 60m
        alertname: EdgePollsSkipped
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, source: meters }
            exp_annotations: { summary: "bad: the rounds of source meters take longer than its interval" }

  - name: an alarm is reported until it is cleared
    interval: 1m
    input_series:
      - { series: 'edge_alarms_raised{instance="bad", rule="hot"}', values: 0x9 2 }
      - { series: 'edge_alarms_raised{instance="cleared", rule="hot"}', values: 1x9 0 }
    alert_rule_test:
      - eval_time: 10m
        alertname: EdgeAlarmRaised
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, rule: hot }
            exp_annotations: { summary: "bad: alarm hot is raised for 2 of its devices" }
