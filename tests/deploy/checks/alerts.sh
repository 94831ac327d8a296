# shellcheck shell=bash
# promtool accepts Prometheus's configuration, and each alert passes a test of its own.
source tests/deploy/common.sh

promtool check config "$repo/deploy/prometheus/prometheus.yml"
promtool test rules "$repo/tests/deploy/alerts.yml"
diff <(grep -oP 'alert: \K\w+' "$repo/deploy/prometheus/alerts.yml") \
    <(grep -oP '^ *- alertname: \K\w+' "$repo/tests/deploy/alerts.yml")
