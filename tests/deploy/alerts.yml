# Each alert is checked at a time when it must be quiet and one when it must fire, beside series
# that look like its own but must never fire.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="transom", instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="transom", instance="b"}', values: 1x4 0 1x20}
    alert_rule_test:
      - {alertname: TransomAgentDown, eval_time: 6m}
      - alertname: TransomAgentDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: "critical", job: "transom", instance: "a"}
            exp_annotations:
              summary: The agent at a does not answer
              remedy: Read `journalctl -u transom-agent` there, run `transom agent --check`, and start it again.

  - interval: 1m
    input_series:
      - {series: 'transom_port_up{instance="a", port="mlx5_0:1"}', values: 1x4 0x20}
      - {series: 'transom_port_up{instance="a", port="unplugged:1"}', values: 0x25}
    alert_rule_test:
      - {alertname: TransomPortDown, eval_time: 6m}
      - alertname: TransomPortDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: "critical", instance: "a", port: "mlx5_0:1"}
            exp_annotations:
              summary: The RDMA port mlx5_0:1 of a has gone down
              remedy: Check its cable and its switch port, and on InfiniBand the subnet manager. `ibv_devinfo` shows its state.

  - interval: 1m
    input_series:
      - {series: 'transom_port_errors_total{instance="a", port="mlx5_0:1", counter="symbol_error"}', values: 0+120x25}
      - {series: 'transom_port_errors_total{instance="b", port="mlx5_0:1", counter="symbol_error"}', values: 9000+6x25}
    alert_rule_test:
      - {alertname: TransomPortErrors, eval_time: 9m}
      - alertname: TransomPortErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a", port: "mlx5_0:1", counter: "symbol_error"}
            exp_annotations:
              summary: symbol_error keeps rising on mlx5_0:1 of a
              remedy: For symbol and receive errors, reseat or replace the cable. For drops and retries on RoCE, match traffic-class to the switches' lossless class.

  - interval: 1m
    input_series:
      - {series: 'transom_losses_total{instance="a", cause="link"}', values: 0x4 1x20}
      - {series: 'transom_losses_total{instance="a", cause="rank_exited"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: TransomPeerLost, eval_time: 16m}
      - alertname: TransomPeerLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "critical", instance: "a", cause: "link"}
            exp_annotations:
              summary: A job on a has lost a link
              remedy: The agent's log there names the other node and the reason. Check that node, and the network between the two.

  - interval: 1m
    input_series:
      - {series: 'transom_resources_most_held{instance="a", resource="pinned-bytes"}', values: 90x4 91x20}
      - {series: 'transom_resources_quota{instance="a", resource="pinned-bytes"}', values: 100x25}
    alert_rule_test:
      - {alertname: TransomQuotaNearlySpent, eval_time: 9m}
      - alertname: TransomQuotaNearlySpent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a", resource: "pinned-bytes"}
            exp_annotations:
              summary: A user of a holds over 90% of the quota of pinned-bytes
              remedy: Run `transom status` there as root to find the jobs, or raise the quota in the agent's settings.

  - interval: 1m
    input_series:
      - {series: 'transom_refusals_total{instance="a", cause="fabric"}', values: 0x4 4x20}
      - {series: 'transom_refusals_total{instance="a", cause="duplicate_rank"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: TransomRequestsRefused, eval_time: 4m}
      - alertname: TransomRequestsRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a", cause: "fabric"}
            exp_annotations:
              summary: The agent at a has refused a request (fabric)
              remedy: Its log gives the reason. Usual ones are a low locked-memory limit, a quota, a firewall, and keys that differ.

  - interval: 1m
    input_series:
      - {series: 'transom_longest_wait_seconds{instance="a", job_name="heat", kind="fence"}', values: 0+60x25}
      - {series: 'transom_longest_wait_seconds{instance="b", job_name="heat", kind="lock"}', values: 0+60x25}
      - {series: 'transom_longest_wait_seconds{instance="a", job_name="slow", kind="fence"}', values: 800x25}
    alert_rule_test:
      - {alertname: TransomJobStuck, eval_time: 15m}
      - alertname: TransomJobStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: "warning", job_name: "heat"}
            exp_annotations:
              summary: A rank of the job heat has waited for over 15 minutes
              remedy: Run `transom status` on one of the job's nodes. It names the rank or the lock cycle that holds the job up.

  - interval: 1m
    input_series:
      - {series: 'transom_bytes_total{instance="a", path="tcp"}', values: 0+1000x25}
      - {series: 'transom_port_up{instance="a", port="mlx5_0:1"}', values: 1x25}
      - {series: 'transom_bytes_total{instance="no-rdma", path="tcp"}', values: 0+1000x25}
      - {series: 'transom_bytes_total{instance="b", path="rdma"}', values: 0+1000x25}
      - {series: 'transom_port_up{instance="b", port="mlx5_0:1"}', values: 1x25}
    alert_rule_test:
      - {alertname: TransomTrafficOverTcp, eval_time: 9m}
      - alertname: TransomTrafficOverTcp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a"}
            exp_annotations:
              summary: a has an active RDMA port, but sends over TCP
              remedy: Unless the job asked for TCP, the agent's log says why it took it. Run `transom doctor` on both nodes.

  - interval: 1m
    input_series:
      - {series: 'transom_dropped_connections_total{instance="a", from="peer"}', values: 0+12x25}
      - {series: 'transom_dropped_connections_total{instance="a", from="client"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: TransomConnectionsDropped, eval_time: 9m}
      - alertname: TransomConnectionsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "a", from: "peer"}
            exp_annotations:
              summary: The agent at a keeps dropping peer connections
              remedy: Its log names the callers. Give every agent the same key, and keep port scanners off the agents' ports.
