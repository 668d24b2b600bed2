# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy installation raises nothing
    interval: 1m
    input_series:
      - {series: 'streamrec_partitions{job="w"}', values: 6x200}
      - {series: 'streamrec_lag_records{job="w"}', values: 40x200}
      - {series: 'streamrec_events_total{job="w"}', values: 0+6000x200}
      - {series: 'streamrec_dead_letters_total{job="w"}', values: 0+1x200}
      - {series: 'streamrec_skipped_records_total{job="w"}', values: 0+5000x200}
      - {series: 'streamrec_failures_total{job="w",part="events"}', values: 3x200}
      - {series: 'streamrec_model_data_timestamp_seconds{job="w"}', values: 1x200}
      - {series: 'streamrec_judged_lists_total{job="w",arm="active"}', values: 0+100x200}
      - {series: 'streamrec_list_hits_total{job="w",arm="active"}', values: 0+30x200}
      - {series: 'streamrec_model_refusals_total{job="w"}', values: 1x200}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 200m, exp_samples: []}
  - name: each trouble raises its alert
    interval: 1m
    input_series:
      - {series: 'streamrec_partitions{job="w"}', values: 0x3000}
      - {series: 'streamrec_lag_records{job="w"}', values: 0+100x3000}
      - {series: 'streamrec_events_total{job="w"}', values: 0+6000x3000}
      - {series: 'streamrec_dead_letters_total{job="w"}', values: 0+100x3000}
      - {series: 'streamrec_skipped_records_total{job="w"}', values: 0+7000x3000}
      - {series: 'streamrec_failures_total{job="w",part="events"}', values: 0+10x3000}
      - {series: 'streamrec_model_data_timestamp_seconds{job="w"}', values: 1x3000}
      - {series: 'streamrec_judged_lists_total{job="w",arm="active"}', values: 0+100x3000}
      - {series: 'streamrec_list_hits_total{job="w",arm="active"}', values: 0+30x2900 87010+10x99}
      - {series: 'streamrec_model_refusals_total{job="w"}', values: 0x2995 1x4}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 3000m
        exp_samples: [{labels: "{}", value: 8}]
