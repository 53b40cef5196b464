groups:
  - name: ballast
    rules:
      - alert: BallastOperatorDown
        expr: absent(ballast_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Ballast operator leads, so nothing fails over."
      - alert: BallastClusterUnavailable
        expr: ballast_cluster_available == 0 unless on (namespace, cluster) ballast_cluster_phase{phase=~"Creating|Starting|Stopping|Stopped|Deleting"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} takes no writes."
      - alert: BallastClusterBlocked
        expr: time() - ballast_cluster_blocked_since_timestamp_seconds{severity="Fault"} > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} has shown {{ $labels.code }} for over 5 minutes."
      - alert: BallastClusterSlow
        expr: time() - ballast_cluster_blocked_since_timestamp_seconds{severity="Progress"} > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} has shown {{ $labels.code }} for over an hour."
      - alert: BallastDataAtRisk
        expr: time() - ballast_cluster_blocked_since_timestamp_seconds{code=~"RunningAlone|ReplicaLagging|ArchiveFailing|BackupFailing|SlotLost|EventNotRunning"} > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} has shown {{ $labels.code }} for over 10 minutes."
      - alert: BallastFailover
        expr: time() - ballast_component_last_failover_timestamp_seconds < 900
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cluster }} has failed over."
      - alert: BallastVolumeFilling
        expr: ballast_member_volume_free_bytes / ballast_member_volume_size_bytes < 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is over 80% full."
      - alert: BallastBackupOld
        expr: time() - ballast_backup_last_success_timestamp_seconds > 8 * 86400 and on (namespace, cluster) ballast_cluster_available
        labels: {severity: warning}
        annotations:
          summary: "The last good backup of {{ $labels.namespace }}/{{ $labels.cluster }} is over 8 days old."
      - alert: BallastRepositoryDown
        expr: ballast_backup_repository_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The repository {{ $labels.repository }} does not work."
      - alert: BallastCertificateExpiring
        expr: ballast_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.namespace }}/{{ $labels.cluster }} expires within a week."
