groups:
  - name: transom
    rules:
      - alert: TransomAgentDown
        expr: up{job="transom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer"
          remedy: Read `journalctl -u transom-agent` there, run `transom agent --check`, and start it again.

      - alert: TransomPortDown
        expr: transom_port_up == 0 and max_over_time(transom_port_up[1d]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The RDMA port {{ $labels.port }} of {{ $labels.instance }} has gone down"
          remedy: Check its cable and its switch port, and on InfiniBand the subnet manager. `ibv_devinfo` shows its state.

      - alert: TransomPortErrors
        expr: rate(transom_port_errors_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} keeps rising on {{ $labels.port }} of {{ $labels.instance }}"
          remedy: For symbol and receive errors, reseat or replace the cable. For drops and retries on RoCE, match traffic-class to the switches' lossless class.

      - alert: TransomPeerLost
        expr: increase(transom_losses_total{cause=~"node|link"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A job on {{ $labels.instance }} has lost a {{ $labels.cause }}"
          remedy: The agent's log there names the other node and the reason. Check that node, and the network between the two.

      - alert: TransomQuotaNearlySpent
        expr: transom_resources_most_held / transom_resources_quota > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A user of {{ $labels.instance }} holds over 90% of the quota of {{ $labels.resource }}"
          remedy: Run `transom status` there as root to find the jobs, or raise the quota in the agent's settings.

      - alert: TransomRequestsRefused
        expr: increase(transom_refusals_total{cause=~"fabric|resources|unreachable|quota"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} has refused a request ({{ $labels.cause }})"
          remedy: Its log gives the reason. Usual ones are a low locked-memory limit, a quota, a firewall, and keys that differ.

      - alert: TransomJobStuck
        expr: max by (job_name) (transom_longest_wait_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "A rank of the job {{ $labels.job_name }} has waited for over 15 minutes"
          remedy: Run `transom status` on one of the job's nodes. It names the rank or the lock cycle that holds the job up.

      - alert: TransomTrafficOverTcp
        expr: sum by (instance) (rate(transom_bytes_total{path="tcp"}[5m])) > 0 and on (instance) transom_port_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has an active RDMA port, but sends over TCP"
          remedy: Unless the job asked for TCP, the agent's log says why it took it. Run `transom doctor` on both nodes.

      - alert: TransomConnectionsDropped
        expr: rate(transom_dropped_connections_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent at {{ $labels.instance }} keeps dropping {{ $labels.from }} connections"
          remedy: Its log names the callers. Give every agent the same key, and keep port scanners off the agents' ports.
