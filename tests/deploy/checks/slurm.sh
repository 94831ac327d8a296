# shellcheck shell=bash
# A Rust program runs under a real Slurm on two nodes, and scancel leaves nothing behind.
source tests/deploy/common.sh

two_nodes
export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdSpoolDir=$PWD/spool-%n
SlurmdPidFile=$PWD/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
NodeName=n[1-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
END
mkdir -m 755 /run/munge
mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
slurmctld -D 2>slurmctld.log &
for node in n1 n2; do
    on $node slurmd -D -N $node 2>"slurmd-$node.log" &
done
eventually prints '^2 idle$' sinfo --noheader --format '%D %T'

# The processes, sockets and shared memory of transom on both nodes, and what system agents hold.
traces() {
    pgrep -l 'transom|steady_traffic' || true
    ls /dev/shm
    for node in n1 n2; do
        on $node grep -o '[@/]\S*transom.*' /proc/net/unix || true
        metrics $node | grep ^transom_resources_held || true
    done
}
unchanged() { diff before <(traces); }

mount -t tmpfs none /dev/shm
ok='ok: 5 rounds, with the last of 4 ranks on node 1'
for agents in private system; do
    [[ $agents == private ]] || system_agents
    traces >before
    prints "$ok" srun -N 2 -n 4 steady_traffic 5
    prints "$ok" salloc -N 2 -n 4 mpirun.mpich steady_traffic 5
    prints "$ok" salloc -N 2 -n 4 mpirun.openmpi --allow-run-as-root --bind-to none steady_traffic 5
    eventually unchanged

    srun -N 2 -n 4 steady_traffic 1000000 2>srun.log &
    eventually prints 'job "slurm-[0-9]+\.0".* 4 ranks on 2 nodes' on n2 transom status
    refuses steady_traffic unchanged
    scancel --user root
    eventually unchanged
done
prints 'job_name="slurm-.*path="tcp"' metrics n2
