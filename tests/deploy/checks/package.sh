# shellcheck shell=bash
# The .deb installs, and from it alone the agent, the demo, and C and MPI programs run.
source tests/deploy/common.sh

DPKG_DEB_COMPRESSOR_TYPE=none "$repo/deploy/deb/build" --from "$built" .
for library in libibverbs1 ibverbs-providers libfabric1; do
    prints "\b$library\b" dpkg-deb --field transom_*.deb Depends
done
dpkg --install transom_*.deb
trap 'dpkg --purge transom' EXIT
PATH=/usr/sbin:/usr/bin:/sbin:/bin
two_nodes

systemd-analyze verify --recursive-errors=no transom-agent.service
prints 'key-file' man transom-agent
prints 'libibverbs' ldd /usr/bin/transom
prints '^OK' transom demo --steps 5 --nodes 2 --fabric tcp
FI_PROVIDER=tcp prints '^OK' transom demo --steps 5 --nodes 2 --fabric ofi

# The manual's steps, and then what systemd would do with the unit.
transom keygen cluster.key
install -o transom -m 600 cluster.key /etc/transom/
chown transom /run/transom
setpriv --reuid transom --regid transom --clear-groups --no-new-privs transom agent 2>agent.log &
eventually metrics n1

# shellcheck disable=SC2046 # The flags are several words.
cc "$repo/crates/transom-c/examples/histogram.c" $(pkg-config --cflags --libs transom) -o histogram
transom run -n 2 --name c ./histogram
for mpi in mpich openmpi; do
    "mpicc.$mpi" "$repo/tests/deploy/ring.c" -o "ring-$mpi"
done
mpirun.mpich -n 2 transom mpi --name mpich ./ring-mpich
mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 transom mpi --name openmpi ./ring-openmpi
prints 'bytes_total\{job_name="c"' metrics n1
for mpi in mpich openmpi; do
    prints "^transom_bytes_total\{job_name=\"$mpi\",kind=\"put\",path=\"shm\"\} 8$" metrics n1
done
