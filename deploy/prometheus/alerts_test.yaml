# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: the API stops reporting
    interval: 1m
    input_series:
      - {series: 'outpost_max_overdue_seconds{pod="a"}', values: 0x10 stale}
    alert_rule_test:
      - {alertname: OutpostUnwatched, eval_time: 10m, exp_alerts: []}
      - alertname: OutpostUnwatched
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No API pod reports on the schedules, so the alerts about them cannot fire"

  - name: a failover passes, and a longer outage does not
    interval: 1m
    input_series:
      - {series: 'outpost_redis_up{pod="a"}', values: 1 0 1 1 1 0x5}
      - {series: 'outpost_redis_up{pod="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: OutpostRedisUnreachable, eval_time: 4m, exp_alerts: []}
      - alertname: OutpostRedisUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Pods that cannot use Redis: 1"

  - name: the last scheduler goes
    interval: 1m
    input_series:
      - {series: 'outpost_schedulers_live{pod="a"}', values: 3 1 1 0x5}
    alert_rule_test:
      - {alertname: OutpostNoScheduler, eval_time: 2m, exp_alerts: []}
      - alertname: OutpostNoScheduler
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No scheduler is live, so slots are being missed"

  - name: two pods that report one scheduler do not make two
    interval: 1m
    input_series:
      - {series: 'outpost_schedulers_live{pod="a"}', values: 3 1x20}
      - {series: 'outpost_schedulers_live{pod="b"}', values: 3 1x20}
    alert_rule_test:
      - {alertname: OutpostOneScheduler, eval_time: 10m, exp_alerts: []}
      - alertname: OutpostOneScheduler
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Only one scheduler is live"

  - name: one alert for the late schedule, however many pods report it
    interval: 1m
    input_series:
      - {series: 'outpost_schedule_overdue_seconds{pod="a",schedule="late"}', values: 0+60x9}
      - {series: 'outpost_schedule_overdue_seconds{pod="b",schedule="late"}', values: 0+60x9}
      - {series: 'outpost_schedule_overdue_seconds{pod="a",schedule="fine"}', values: 0x9}
    alert_rule_test:
      - {alertname: OutpostScheduleOverdue, eval_time: 2m, exp_alerts: []}
      - alertname: OutpostScheduleOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, schedule: late}
            exp_annotations:
              summary: "late has a slot with no outcome"

  - name: a failure that the next slot mends is passed over
    interval: 1m
    input_series:
      - {series: 'outpost_schedule_failing{schedule="mended"}', values: 1 1 0x9}
      - {series: 'outpost_schedule_failing{schedule="broken"}', values: 1x9}
    alert_rule_test:
      - {alertname: OutpostScheduleFailing, eval_time: 3m, exp_alerts: []}
      - alertname: OutpostScheduleFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: broken}
            exp_annotations:
              summary: "broken has failed or missed a slot since its last success"

  - name: a running scheduler fails to publish
    interval: 1m
    input_series:
      - {series: 'outpost_slots_total{outcome="failed"}', values: 0x20 2x5}
      - {series: 'outpost_slots_total{outcome="duplicate"}', values: 0+60x25}
    alert_rule_test:
      - {alertname: OutpostSlotsNotPublished, eval_time: 19m, exp_alerts: []}
      - alertname: OutpostSlotsNotPublished
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: failed}
            exp_annotations:
              summary: "Slots were recorded as failed in place of being published"

  - name: a new scheduler records misses before its first scrape
    interval: 1m
    input_series:
      - {series: 'outpost_slots_total{outcome="missed"}', values: 719x25}
    alert_rule_test:
      - {alertname: OutpostSlotsNotPublished, eval_time: 20m, exp_alerts: []}
      - alertname: OutpostSlotsNotPublished
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: missed}
            exp_annotations:
              summary: "Slots were recorded as missed in place of being published"

  - name: publications fall behind
    interval: 1m
    input_series:
      - {series: 'outpost_publish_lateness_seconds_bucket{le="5.0"}', values: 0+100x15 1550+50x20}
      - {series: 'outpost_publish_lateness_seconds_bucket{le="60.0"}', values: 0+100x36}
      - {series: 'outpost_publish_lateness_seconds_bucket{le="+Inf"}', values: 0+100x36}
    alert_rule_test:
      - {alertname: OutpostPublishingLate, eval_time: 15m, exp_alerts: []}
      - alertname: OutpostPublishingLate
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "More than 1 slot in 100 is published over 5 s late"

  - name: only the queue that has jobs and no worker
    interval: 1m
    input_series:
      - {series: 'outpost_queue_depth{queue="stuck"}', values: 4x9}
      - {series: 'outpost_queue_workers{queue="stuck"}', values: 0x9}
      - {series: 'outpost_queue_depth{queue="idle"}', values: 0x9}
      - {series: 'outpost_queue_workers{queue="idle"}', values: 0x9}
      - {series: 'outpost_queue_depth{queue="busy"}', values: 9x9}
      - {series: 'outpost_queue_workers{queue="busy"}', values: 2x9}
    alert_rule_test:
      - {alertname: OutpostQueueWithoutWorker, eval_time: 3m, exp_alerts: []}
      - alertname: OutpostQueueWithoutWorker
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, queue: stuck}
            exp_annotations:
              summary: "The queue stuck has jobs and no worker"

  - name: the oldest job keeps ageing
    interval: 1m
    input_series:
      - {series: 'outpost_queue_oldest_age_seconds{queue="outpost"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: OutpostQueueSlow, eval_time: 10m, exp_alerts: []}
      - alertname: OutpostQueueSlow
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, queue: outpost}
            exp_annotations:
              summary: "Jobs wait over 5 minutes in the queue outpost"

  - name: one loss is passed over, and a run of them is not
    interval: 1m
    input_series:
      - {series: 'outpost_jobs_total{outcome="lost"}', values: 0 1x19 2+1x9}
      - {series: 'outpost_jobs_total{outcome="success"}', values: 0+50x30}
    alert_rule_test:
      - {alertname: OutpostJobsLost, eval_time: 15m, exp_alerts: []}
      - alertname: OutpostJobsLost
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Jobs keep losing their process or their lease"
