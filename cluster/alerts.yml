# Prometheus alert rules. They expect the nodes to be scraped under the job name "onceward".
# docs/operations.md says what to do about each.
groups:
  - name: onceward
    rules:
      - alert: OncewardNoLeader
        expr: onceward_has_leader == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} hears from no leader, and refuses new keys"

      - alert: OncewardNodeDown
        expr: up{job="onceward"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: OncewardAllNodesDown
        expr: absent(up{job="onceward"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node can be scraped

      - alert: OncewardMemberUnreachable
        expr: onceward_member_reachable == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The leader does not hear from {{ $labels.member }}"

      - alert: OncewardMemberLagging
        expr: onceward_member_lag_entries > 10000 and onceward_member_reachable == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} is {{ $value | humanize }} log entries behind"

      - alert: OncewardLeaderFlapping
        expr: max by (job) (increase(onceward_leader_changes_total[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: The leader keeps changing; look at the disks, the CPU and the network between members

      - alert: OncewardSlowDisk
        expr: histogram_quantile(0.99, rate(onceward_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"

      # From 80% on, callers that hold a tenth of the store or more get 429.
      - alert: OncewardStoreNearlyFull
        expr: >
          max by (job) (onceward_memory_used_bytes / onceward_memory_capacity_bytes) > 0.75
          or max by (job) (onceward_disk_used_bytes / onceward_disk_capacity_bytes) > 0.75
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store is {{ $value | humanizePercentage }} full"

      - alert: OncewardStoreFilling
        expr: >
          max by (job) (predict_linear(onceward_memory_used_bytes[1h], 6 * 3600) / onceward_memory_capacity_bytes) > 0.8
          or max by (job) (predict_linear(onceward_disk_used_bytes[1h], 6 * 3600) / onceward_disk_capacity_bytes) > 0.8
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: At this rate the store starts to refuse keys within six hours

      - alert: OncewardDiskNearlyFull
        expr: onceward_disk_used_bytes > 0.9 * onceward_disk_room_bytes or onceward_disk_room_bytes == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The file system of {{ $labels.instance }} has little room left for keys"

      - alert: OncewardDamagedFiles
        expr: onceward_damaged_parts > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has damaged files that no member has repaired"

      - alert: OncewardRepairs
        expr: increase(onceward_repairs_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has repaired damaged files; its disk may be failing"

      - alert: OncewardReplicasDiffer
        expr: onceward_differing_members > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has stored other things than {{ $value }} of the members"

      - alert: OncewardHeldKeys
        expr: max by (job) (onceward_held_keys) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} keys wait for an operator to settle them"

      - alert: OncewardTakeovers
        expr: max by (job) (increase(onceward_takeovers_total[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: Requests ran again after a lapsed lease; only the API's unique constraint keeps their effects single

      - alert: OncewardRefusingRequests
        expr: >
          sum by (job, outcome) (rate(onceward_requests_total{
            outcome=~"idempotency_(store_unavailable|store_full|quota_exceeded|overloaded|auth_unavailable)"
          }[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The gateways answer {{ $labels.outcome }}"
