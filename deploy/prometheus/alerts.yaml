# Example alerts for one set of Steading controllers, scraped by a job named `steading`.
# Most metrics come from whichever controller leads, so the rules drop `instance`, and a failover resets no alert.
groups:
  - name: steading
    rules:
      - alert: SteadingControllerDown
        expr: up{job="steading"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Controller {{ $labels.instance }} cannot be scraped.'

      - alert: SteadingNoLeader
        expr: (max(steading_raft_leader) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No controller is known to lead. Machines keep running, but nothing can be changed.'

      - alert: SteadingControllerOffline
        expr: max by (controller, site) (steading_controller_online) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Controller {{ $labels.controller }} does not answer the leader.'

      - alert: SteadingFrequentElections
        expr: max(delta(steading_raft_term[1h])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The controllers keep electing leaders. Look at the links between them.'

      - alert: SteadingPaused
        expr: max(steading_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'A recovery waits for `steading controller resume`.'

      - alert: SteadingHostOffline
        expr: max by (host, site) (steading_host_online) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The agent of host {{ $labels.host }} in site {{ $labels.site }} is not connected.'

      - alert: SteadingHostSilent
        expr: max by (host, site) (steading_host_answers) == 0 and max by (host, site) (steading_host_online) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The hypervisor of host {{ $labels.host }} does not answer its agent. `steading status` says why.'

      - alert: SteadingStorageLow
        expr: max by (host, site) (steading_host_free_storage_bytes) < 5 * 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Host {{ $labels.host }} has {{ $value | humanize1024 }}B left for disks. Its machines are paused if that runs out.'

      - alert: SteadingMachinesUnknown
        expr: max by (stack) (steading_machines{state="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Nothing is known of {{ $value }} machines of stack {{ $labels.stack }}.'

      - alert: SteadingDrift
        expr: max by (stack) (steading_machines_drifted) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} machines of stack {{ $labels.stack }} were changed, stopped or deleted outside Steading.'

      - alert: SteadingRunFailed
        expr: max by (stack) (steading_run_state{state="failed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The latest run of stack {{ $labels.stack }} has failed. `steading run show` says why.'

      - alert: SteadingRunStuck
        expr: max by (stack) (steading_run_duration_seconds and ignoring (state) steading_run_state{state="running"} == 1) > 2 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A run of stack {{ $labels.stack }} has been going for {{ $value | humanizeDuration }}.'

      - alert: SteadingCertificateExpiring
        expr: max by (role, name) (steading_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.role }} {{ $labels.name }} has not been renewed, and has under 30 days left.'

      - alert: SteadingBackupOld
        expr: time() - max(steading_backup_timestamp_seconds{of="controllers"}) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'The controllers have not been backed up for two days.'

      - alert: SteadingEtcdBackupOld
        expr: time() - max by (stack, cluster) (steading_backup_timestamp_seconds{of="etcd"}) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Cluster {{ $labels.stack }}/{{ $labels.cluster }} has not been backed up for two days.'
