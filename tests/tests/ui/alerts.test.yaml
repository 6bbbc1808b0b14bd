# For `promtool test rules`, whose clock starts at 0.
rule_files: [../../../deploy/prometheus/alerts.yaml]
tests:
  - name: no alert fires while all is well
    interval: 1m
    input_series:
      - {series: 'up{job="steading"}', values: 1+0x90}
      - {series: 'steading_raft_leader', values: 1+0x90}
      - {series: 'steading_raft_term', values: 3+0x90}
      - {series: 'steading_controller_online{controller="a"}', values: 1+0x90}
      - {series: 'steading_paused', values: 0+0x90}
      - {series: 'steading_host_online{host="a"}', values: 1+0x90}
      - {series: 'steading_host_online{host="b"}', values: 1+0x90}
      - {series: 'steading_host_answers{host="b"}', values: 1+0x90}
      - {series: 'steading_host_free_storage_bytes{host="b"}', values: 9000000000+0x90}
      - {series: 'steading_machines{stack="s",state="running"}', values: 3+0x90}
      - {series: 'steading_machines{stack="s",state="unknown"}', values: 0+0x90}
      - {series: 'steading_machines_drifted{stack="s"}', values: 0+0x90}
      - {series: 'steading_run_state{stack="s",state="failed"}', values: 0+0x90}
      - {series: 'steading_run_state{stack="t",state="running"}', values: 0+0x90}
      - {series: 'steading_run_duration_seconds{stack="t"}', values: 9000+0x90}
      - {series: 'steading_certificate_expiry_timestamp_seconds{role="agent",name="a"}', values: 9000000+0x90}
      - {series: 'steading_backup_timestamp_seconds{of="controllers"}', values: -80000+0x90}
      - {series: 'steading_backup_timestamp_seconds{of="etcd",stack="s",cluster="k"}', values: -80000+0x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: []

  - name: each alert fires for its own cause
    interval: 1m
    input_series:
      - {series: 'up{job="steading"}', values: 0+0x90}
      - {series: 'steading_raft_leader', values: 0+0x90}
      - {series: 'steading_raft_term', values: 3+1x90}
      - {series: 'steading_controller_online{controller="a"}', values: 0+0x90}
      - {series: 'steading_paused', values: 1+0x90}
      - {series: 'steading_host_online{host="a"}', values: 0+0x90}
      - {series: 'steading_host_online{host="b"}', values: 1+0x90}
      - {series: 'steading_host_answers{host="b"}', values: 0+0x90}
      - {series: 'steading_host_free_storage_bytes{host="b"}', values: 1000000000+0x90}
      - {series: 'steading_machines{stack="s",state="running"}', values: 1+0x90}
      - {series: 'steading_machines{stack="s",state="unknown"}', values: 2+0x90}
      - {series: 'steading_machines_drifted{stack="s"}', values: 1+0x90}
      - {series: 'steading_run_state{stack="s",state="failed"}', values: 1+0x90}
      - {series: 'steading_run_state{stack="t",state="running"}', values: 1+0x90}
      - {series: 'steading_run_duration_seconds{stack="t"}', values: 3000+60x90}
      - {series: 'steading_certificate_expiry_timestamp_seconds{role="agent",name="a"}', values: 2000000+0x90}
      - {series: 'steading_backup_timestamp_seconds{of="controllers"}', values: -200000+0x90}
      - {series: 'steading_backup_timestamp_seconds{of="etcd",stack="s",cluster="k"}', values: -200000+0x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="SteadingControllerDown"}', value: 1}
          - {labels: '{alertname="SteadingNoLeader"}', value: 1}
          - {labels: '{alertname="SteadingControllerOffline"}', value: 1}
          - {labels: '{alertname="SteadingFrequentElections"}', value: 1}
          - {labels: '{alertname="SteadingPaused"}', value: 1}
          - {labels: '{alertname="SteadingHostOffline"}', value: 1}
          - {labels: '{alertname="SteadingHostSilent"}', value: 1}
          - {labels: '{alertname="SteadingStorageLow"}', value: 1}
          - {labels: '{alertname="SteadingMachinesUnknown"}', value: 1}
          - {labels: '{alertname="SteadingDrift"}', value: 1}
          - {labels: '{alertname="SteadingRunFailed"}', value: 1}
          - {labels: '{alertname="SteadingRunStuck"}', value: 1}
          - {labels: '{alertname="SteadingCertificateExpiring"}', value: 1}
          - {labels: '{alertname="SteadingBackupOld"}', value: 1}
          - {labels: '{alertname="SteadingEtcdBackupOld"}', value: 1}
