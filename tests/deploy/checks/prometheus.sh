# shellcheck shell=bash
# Prometheus scrapes two agents while jobs run. Every query has data, and the bytes are exact.
source tests/deploy/common.sh

# The kernel's files for one RDMA port, since this machine may have none.
mount -t tmpfs none /sys/class
port=/sys/class/infiniband/mlx5_0/ports/1
mkdir -p $port/counters
echo '4: ACTIVE' >$port/state
echo 3 >$port/counters/symbol_error

two_nodes
system_agents
cp "$repo"/deploy/prometheus/*.yml .
sed -i 's/scrape_interval: .*/scrape_interval: 250ms/' prometheus.yml
echo '- targets: [n1:9477, n2:9477]' >nodes.yml
prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090 2>prometheus.log &
eventually prints '=> 2 @' promtool query instant http://127.0.0.1:9090 'sum(up)'

rounds=150 started=$(date +%s)
# shellcheck disable=SC1003 # The name ends in a backslash.
transom run -n 2 --name 'odd "name" \' steady_traffic $rounds &
other=$!
by_hand $rounds ring &
eventually prints 'transom_ranks\{job_name="ring"\} 2' metrics n2
metrics n2 | promtool check metrics
wait $!
wait $other
metrics n1 | promtool check metrics
eventually prints '=> 0 @' promtool query instant http://127.0.0.1:9090 'sum(transom_resources_held)'
python3 "$repo/tests/deploy/queries.py" "$repo" "$started" $rounds
