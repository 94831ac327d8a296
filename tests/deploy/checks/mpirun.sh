# shellcheck shell=bash
# A Rust program runs under both mpiruns, with a system agent and without.
source tests/deploy/common.sh

two_nodes
ok='ok: 5 rounds, with the last of 3 ranks on node 0'
for agents in private system; do
    [[ $agents == private ]] || system_agents
    prints "$ok" mpirun.mpich -n 3 steady_traffic 5
    prints "$ok" mpirun.openmpi --allow-run-as-root --oversubscribe -n 3 steady_traffic 5
done
(($(metrics n1 | grep -c '^transom_batches_total{job_name="mpirun-') == 2))
