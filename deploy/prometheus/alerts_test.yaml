# make check-deploy runs these with promtool.
rule_files: [alerts.yaml]

tests:
  - name: down means that the last copy has gone
    interval: 1m
    input_series:
      - {series: 'tailrace_healthy{job="t", instance="a"}', values: 1x5 stale}
      - {series: 'tailrace_healthy{job="t", instance="b"}', values: 1x15 stale}
    promql_expr_test:
      - {eval_time: 15m, expr: ALERTS, exp_samples: []}
      - eval_time: 20m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TailraceDown"}', value: 1}]

  - name: a part that flaps between faults alerts once, however many copies say so
    interval: 1m
    input_series:
      - {series: 'tailrace_part_state{job="t", instance="a", part="crawl", state="retrying"}', values: 1 0 1 0 1 0 1}
      - {series: 'tailrace_part_state{job="t", instance="a", part="crawl", state="down"}', values: 0 1 0 1 0 1 0}
      - {series: 'tailrace_part_state{job="t", instance="b", part="crawl", state="down"}', values: 0 1 0 1 0 1 0}
      - {series: 'tailrace_part_state{job="t", instance="a", part="scanner", state="running"}', values: 1x6}
    promql_expr_test:
      - eval_time: 6m
        expr: count by (alertname, part) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TailracePartNotRunning", part="crawl"}', value: 1}]

  - name: a suspended table alerts although its source is running
    interval: 1m
    input_series:
      - {series: 'tailrace_part_state{job="t", instance="a", part="capture.db", state="running"}', values: 1x4}
      - {series: 'tailrace_part_problem{job="t", instance="a", part="capture.db"}', values: 0 1x3}
    promql_expr_test:
      - eval_time: 4m
        expr: count by (alertname, part) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TailracePartLeavesSomethingOut", part="capture.db"}', value: 1}]

  - name: a stuck crawl alerts once for its data type, through a takeover, until it is marked
    interval: 1m
    input_series:
      - {series: 'tailrace_crawl_oldest_crawling_seconds{job="t", instance="a", data_type="SummaryProduct"}', values: 3540+60x4 stale}
      - {series: 'tailrace_crawl_oldest_crawling_seconds{job="t", instance="b", data_type="SummaryProduct"}', values: _x5 3840+60x4 0x2}
      - {series: 'tailrace_crawl_oldest_crawling_seconds{job="t", instance="a", data_type="SummaryCategory"}', values: 3000x12}
    alert_rule_test:
      - {eval_time: 6m, alertname: TailraceCrawlStuck, exp_alerts: []}
      - eval_time: 8m
        alertname: TailraceCrawlStuck
        exp_alerts:
          - exp_labels: {job: t, data_type: SummaryProduct, severity: warning}
            exp_annotations:
              summary: A SummaryProduct record has been Crawling for 1h 7m 0s
              description: "`tailrace crawl stuck --data-type SummaryProduct` lists such records and says why."
      - {eval_time: 11m, alertname: TailraceCrawlStuck, exp_alerts: []}
