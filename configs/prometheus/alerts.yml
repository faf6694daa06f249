# Alert rules for edge-agent. They expect a scrape job named edge-agent, at an interval of 1m or less.
groups:
  - name: edge-agent
    rules:
      - alert: EdgeAgentDown
        expr: up{job="edge-agent"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: EdgeAgentRestarting
        expr: changes(process_start_time_seconds{job="edge-agent"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"

      # Below one reading in 10 s, halving is chance.
      - alert: EdgeThroughputHalved
        expr: |
          rate(edge_readings_accepted_total[10m]) < 0.5 * rate(edge_readings_accepted_total[1h] offset 10m)
          and rate(edge_readings_accepted_total[1h] offset 10m) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: source {{ $labels.source }} is at under half of its recent rate"

      # The age keeps this quiet while a batch is merely being filled.
      - alert: EdgeBacklogGrowing
        expr: deriv(edge_backlog_readings[10m]) > 0 and edge_backlog_age_seconds > 300
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: upstream {{ $labels.upstream }} is falling behind"

      - alert: EdgeBacklogOld
        expr: edge_backlog_age_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: readings have waited over an hour for upstream {{ $labels.upstream }}"

      # edge_spool_bytes would not do: it includes delivered readings, which go when space is needed.
      - alert: EdgeSpoolNearlyFull
        expr: edge_spool_undelivered_bytes / edge_spool_max_bytes > 0.8
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the spool is {{ $value | humanizePercentage }} full"

      - alert: EdgeIntakeBlocked
        expr: edge_intake_blocked == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: a full spool or disk holds senders back"

      # An idle agent writes no checkpoint, so age alone means nothing.
      - alert: EdgeCheckpointStale
        expr: edge_checkpoint_age_seconds > 3600 and edge_checkpoint_pending == 1
        for: 35m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: no checkpoint has completed for over an hour"

      - alert: EdgeUpstreamDown
        expr: edge_upstream_connected == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: upstream {{ $labels.upstream }} is not connected"

      # A line that is always a little noisy is no news. An agent with no past counts as having had none.
      - alert: EdgeRejectsRising
        expr: |
          sum without (reason) (rate(edge_frames_rejected_total[10m])) > 0.02
          unless sum without (reason) (rate(edge_frames_rejected_total[10m]))
            <= 2 * sum without (reason) (rate(edge_frames_rejected_total[1h] offset 10m))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: source {{ $labels.source }} rejects more than twice as much as before"

      # The other two parts see what is dropped before the first scrape of an upstream or of a process.
      - alert: EdgeReadingsDropped
        expr: |
          increase(edge_readings_dropped_total{reason!="rule"}[15m]) > 0
          or (
            edge_readings_dropped_total{reason!="rule"} > 0
            unless edge_readings_dropped_total == last_over_time(edge_readings_dropped_total[1d] offset 15m)
          )
          or (
            edge_readings_dropped_total{reason!="rule"} > 0
            and on (job, instance) process_start_time_seconds != last_over_time(process_start_time_seconds[1d] offset 15m)
          )
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: readings for upstream {{ $labels.upstream }} were dropped ({{ $labels.reason }})"

      - alert: EdgeInputLost
        expr: increase(edge_readings_discarded_total[15m]) > 0 or increase(edge_datagrams_lost_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: source {{ $labels.source }} lost input that could not be held back"

      # A few missed polls are usual on a bus. This also sees a device that comes and goes, which is no lasting problem.
      - alert: EdgePollsUnanswered
        expr: |
          increase(edge_polls_unanswered_total[15m])
          > 0.1 * (increase(edge_polls_unanswered_total[15m]) + increase(edge_readings_accepted_total[15m]))
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: over a tenth of the polls of source {{ $labels.source }} get no answer"

      # One slow round leaves the window before this fires.
      - alert: EdgePollsSkipped
        expr: increase(edge_polls_skipped_total[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: the rounds of source {{ $labels.source }} take longer than its interval"

      # The agent's own rule has done the waiting.
      - alert: EdgeAlarmRaised
        expr: edge_alarms_raised > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: alarm {{ $labels.rule }} is raised for {{ $value }} of its devices"

      # It fires until a reload succeeds, because the same files may stop the next start.
      - alert: EdgeReloadFailed
        expr: edge_config_reload_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: a reload was refused, and the old config runs on"

      # For what has no rule of its own, such as a source that rejects everything or a rule that always fails.
      - alert: EdgeProblems
        expr: edge_problems > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: data does not flow as configured, and `edge-agent status` says why"
