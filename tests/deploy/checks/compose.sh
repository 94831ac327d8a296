# shellcheck shell=bash
# The compose file is valid, and what it mounts and builds exists. No container is run.
source tests/deploy/common.sh

docker-compose -f "$repo/deploy/compose.yaml" config --format json >compose.json
jq -r '.services[] | (.volumes[]?.source), (.build // empty | .context + "/" + .dockerfile)' compose.json >paths
(($(wc -l <paths) == 4))
xargs -d '\n' ls -d <paths
# Grafana looks for the dashboards where they are mounted, and Prometheus for the agent by its name.
path=$(sed -n 's/^ *path: //p' "$repo/deploy/grafana/provisioning/dashboards/transom.yml")
jq -e --arg path "$path" '.services.grafana.volumes | any(.target == $path)' compose.json
host=$(sed -n 's/^ *- \(.*\):9477$/\1/p' "$repo/deploy/prometheus/nodes.yml")
jq -e --arg host "$host" '.services | has($host)' compose.json
