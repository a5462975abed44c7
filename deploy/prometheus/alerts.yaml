# Give each installation a scrape job of its own. Most gauges describe the whole installation and are
# the same on every copy, hence max. `tailrace status` names the cause of each alert and its repair.
groups:
  - name: tailrace
    rules:
      - alert: TailraceDown
        # Once every copy is gone the series are too, so compare with the jobs seen lately.
        expr: group by (job) (last_over_time(tailrace_healthy[1d])) unless group by (job) (tailrace_healthy)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No copy of tailrace answers
          description: Nothing is captured, and PostgreSQL retains WAL until tailrace is back.

      - alert: TailraceCannotReachNATS
        expr: min by (job, instance) (tailrace_nats_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach NATS"

      - alert: TailraceCannotReachStore
        expr: min by (job, instance, processor) (tailrace_store_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store of {{ $labels.processor }}"

      - alert: TailracePartStopped
        expr: max by (job, part) (tailrace_part_state{state="stopped"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} has stopped and needs an operator"
          description: "`tailrace status` names the cause and the command that repairs it."

      - alert: TailracePartLeavesSomethingOut
        expr: max by (job, part) (tailrace_part_problem) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} goes on without a table or some rows"
          description: "`tailrace status` names them and the fix."

      - alert: TailraceStreamFull
        expr: max by (job, part) (tailrace_part_state{state="full"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A full stream holds {{ $labels.part }} back
          description: Get the consumer that is behind going, or raise nats.max_bytes.

      - alert: TailracePartNotRunning
        # One series for all three states, so that a part that moves between them still alerts.
        expr: max by (job, part) (tailrace_part_state{state=~"retrying|stalled|down"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} is failing, stalled or run by no copy"

      - alert: TailraceCaptureBehind
        expr: max by (job, source) (tailrace_source_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Capture of {{ $labels.source }} is {{ $value | humanizeDuration }} behind

      - alert: TailraceLogRetained
        # Keep this well below max_slot_wal_keep_size and the source's free disk.
        expr: max by (job, source) (tailrace_source_retained_bytes) > 4 * 1024^3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} retains {{ $value | humanize1024 }}B of log for tailrace"

      - alert: TailraceConsumerBehind
        expr: max by (job, consumer, stream) (tailrace_consumer_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanizeDuration }} behind on {{ $labels.stream }}"

      - alert: TailraceConsumerLostMessages
        expr: max by (job, consumer, stream) (tailrace_consumer_lost) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages of {{ $labels.stream }} expired before {{ $labels.consumer }} read them

      - alert: TailraceDeadLetters
        expr: max by (job, consumer) (tailrace_consumer_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has {{ $value }} dead letters"
          description: See `tailrace dead-letters list`, then retry or drop them.

      - alert: TailraceCrawlStuck
        # Only the copy that verifies has this gauge. Set the limit to the longest that a crawl may take.
        expr: max by (job, data_type) (tailrace_crawl_oldest_crawling_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.data_type }} record has been Crawling for {{ $value | humanizeDuration }}
          description: "`tailrace crawl stuck --data-type {{ $labels.data_type }}` lists such records and says why."
