# Each alert has a section in docs/how-to/runbook.md.
# Gauges that are read from Redis are the same on every pod, hence max and never sum.
groups:
  - name: outpost
    rules:
      - alert: OutpostUnwatched
        expr: absent(outpost_max_overdue_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No API pod reports on the schedules, so the alerts about them cannot fire

      - alert: OutpostRedisUnreachable
        expr: count by (namespace) (outpost_redis_up == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pods that cannot use Redis: {{ $value }}"

      - alert: OutpostNoScheduler
        expr: max by (namespace) (outpost_schedulers_live) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No scheduler is live, so slots are being missed

      - alert: OutpostOneScheduler
        expr: max by (namespace) (outpost_schedulers_live) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Only one scheduler is live

      - alert: OutpostScheduleOverdue
        expr: max by (namespace, schedule) (outpost_schedule_overdue_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schedule }} has a slot with no outcome"

      - alert: OutpostScheduleFailing
        expr: max by (namespace, schedule) (outpost_schedule_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedule }} has failed or missed a slot since its last success"

      - alert: OutpostSlotsNotPublished
        # A new pod records what was missed before its first scrape, where increase() sees nothing.
        expr: |
          sum by (namespace, outcome) (
            outpost_slots_total{outcome=~"missed|failed"} unless outpost_slots_total offset 15m
            or increase(outpost_slots_total{outcome=~"missed|failed"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Slots were recorded as {{ $labels.outcome }} in place of being published"

      - alert: OutpostPublishingLate
        expr: |
          histogram_quantile(0.99,
            sum by (namespace, le) (rate(outpost_publish_lateness_seconds_bucket[5m]))
          ) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1 slot in 100 is published over 5 s late

      - alert: OutpostQueueWithoutWorker
        expr: |
          max by (namespace, queue) (outpost_queue_depth) > 0
          and max by (namespace, queue) (outpost_queue_workers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The queue {{ $labels.queue }} has jobs and no worker"

      - alert: OutpostQueueSlow
        expr: max by (namespace, queue) (outpost_queue_oldest_age_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait over 5 minutes in the queue {{ $labels.queue }}"

      - alert: OutpostJobsLost
        expr: sum by (namespace) (increase(outpost_jobs_total{outcome="lost"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Jobs keep losing their process or their lease
