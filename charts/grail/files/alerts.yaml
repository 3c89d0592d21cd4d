# docs/reference/monitoring.md says what to do for each. The chart narrows every namespace matcher to the release's.
groups:
  - name: grail-processes
    rules:
      - alert: GrailServiceDown
        # Workers and learners may scale to none. The alerts on lag and training watch them.
        expr: |
          max by (namespace, role) (max_over_time(grail_process_ready{namespace=~".*", role!~"worker|learner"}[1d])) == 1
          unless max by (namespace, role) (grail_process_ready{namespace=~".*"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} process is ready.
          runbook_url: docs/reference/monitoring.md#grailservicedown
      - alert: GrailProcessDown
        expr: up{namespace=~".*", job=~"grail.*"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.pod }}.
          runbook_url: docs/reference/monitoring.md#grailprocessdown
      - alert: GrailProcessNotReady
        expr: grail_process_ready{namespace=~".*"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} runs, but takes no work."
          runbook_url: docs/reference/monitoring.md#grailprocessnotready

  - name: grail-serving
    rules:
      - alert: GrailErrors
        expr: |
          sum by (namespace, service) (
            rate(grail_requests_total{namespace=~".*", code=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m])
          ) / sum by (namespace, service) (rate(grail_requests_total{namespace=~".*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} fails {{ $value | humanizePercentage }} of its calls."
          runbook_url: docs/reference/monitoring.md#grailerrors
      - alert: GrailOverloaded
        expr: |
          sum by (namespace, service) (rate(grail_requests_total{namespace=~".*", code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace, service) (rate(grail_requests_total{namespace=~".*"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is full, and refuses {{ $value | humanizePercentage }} of its calls."
          runbook_url: docs/reference/monitoring.md#grailoverloaded
      - alert: GrailTokensRefused
        expr: sum by (namespace, service) (rate(grail_requests_total{namespace=~".*", code="UNAUTHENTICATED"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} keeps getting calls with a missing or wrong token."
          runbook_url: docs/reference/monitoring.md#grailtokensrefused
      - alert: GrailInvalidAnswers
        expr: |
          sum by (namespace, service) (rate(grail_invalid_answers_total{namespace=~".*"}[10m]))
          / sum by (namespace, service) (rate(grail_answers_total{namespace=~".*"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of what the model says to {{ $labels.service }} is not an answer."
          runbook_url: docs/reference/monitoring.md#grailinvalidanswers

  - name: grail-jobs
    rules:
      # A job sends all its units at once, so a large lag is no fault in itself. A training stays in its topic
      # until it ends, which may take days.
      - alert: GrailLagStuck
        expr: |
          max by (namespace, topic) (grail_consumer_lag{namespace=~".*", topic!~".+[.]trainings"}) > 0
          unless sum by (namespace, topic) (rate(grail_messages_total{namespace=~".*"}[10m])) > 0
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: Messages wait in {{ $labels.topic }}, and none is being finished.
          runbook_url: docs/reference/monitoring.md#graillagstuck
      - alert: GrailLagHigh
        expr: |
          max by (namespace, topic) (grail_consumer_lag{namespace=~".*", topic!~".+[.]trainings"})
          / (sum by (namespace, topic) (rate(grail_messages_total{namespace=~".*"}[30m])) > 0) > 6 * 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: At this pace, {{ $labels.topic }} will take {{ $value | humanizeDuration }} to clear.
          runbook_url: docs/reference/monitoring.md#graillaghigh
      - alert: GrailLagUnknown
        expr: absent(grail_consumer_lag{namespace=~".*"})
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Nobody reports the lag, so Kafka or the coordinator is out of reach.
          runbook_url: docs/reference/monitoring.md#graillagunknown
      - alert: GrailDeadLetters
        # increase() misses a series that begins above 0.
        expr: |
          sum by (namespace, topic, reason) (
            increase(grail_dead_letters_total{namespace=~".*"}[15m]) > 0
            or (grail_dead_letters_total{namespace=~".*"} > 0 unless grail_dead_letters_total{namespace=~".*"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Messages in {{ $labels.topic }} were given up on as {{ $labels.reason }}.
          runbook_url: docs/reference/monitoring.md#graildeadletters
      - alert: GrailJobFailed
        expr: sum by (namespace, kind) (increase(grail_jobs_ended_total{namespace=~".*", state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} job has failed.
          runbook_url: docs/reference/monitoring.md#grailjobfailed

  - name: grail-store
    rules:
      - alert: GrailStoreFull
        expr: sum by (namespace) (rate(grail_store_errors_total{namespace=~".*", cause="full"}[3m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is full, so jobs wait and uploads fail.
          runbook_url: docs/reference/monitoring.md#grailstorefull
      - alert: GrailStoreFilling
        expr: |
          min by (namespace) (grail_store_bytes{namespace=~".*", space="free"})
          / max by (namespace) (grail_store_bytes{namespace=~".*", space="size"}) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the store's disk is free.
          runbook_url: docs/reference/monitoring.md#grailstorefilling
      - alert: GrailStoreFailing
        expr: sum by (namespace) (rate(grail_store_errors_total{namespace=~".*", cause="other"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The store is out of reach, or takes no writes.
          runbook_url: docs/reference/monitoring.md#grailstorefailing
      - alert: GrailDamagedFiles
        expr: max by (namespace, kind) (grail_damaged_files{namespace=~".*"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} file cannot be read, and is set aside.
          runbook_url: docs/reference/monitoring.md#graildamagedfiles

  - name: grail-training
    rules:
      - alert: GrailTrainingStalled
        # After its last update, a job goes on to fit the other stages.
        expr: |
          time() - max by (namespace, job_id) (grail_training_last_step_timestamp_seconds{namespace=~".*"}) > 15 * 60
          unless on (namespace, job_id)
          grail_training_step{namespace=~".*"} >= grail_training_planned_steps{namespace=~".*"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_id }} has made no update for {{ $value | humanizeDuration }}."
          runbook_url: docs/reference/monitoring.md#grailtrainingstalled
      - alert: GrailNoLearner
        expr: |
          max by (namespace) (grail_jobs_running{namespace=~".*", kind="training"}) > 0
          unless on (namespace) grail_process_ready{namespace=~".*", role="learner"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A training job is open, and no learner is ready.
          runbook_url: docs/reference/monitoring.md#grailnolearner
      - alert: GrailPolicyCollapse
        # The limits of grail.training.networks, on averages because one batch is noisy.
        expr: |
          max by (namespace, job_id) (
            avg_over_time(grail_training_confidence{namespace=~".*"}[5m]) >= 0.9
            and avg_over_time(grail_training_confidence{namespace=~".*"}[5m])
              - avg_over_time(grail_training_agreement{namespace=~".*"}[5m]) >= 0.1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_id }} puts {{ $value | humanizePercentage }} on one option, and people choose it far less."
          runbook_url: docs/reference/monitoring.md#grailpolicycollapse
