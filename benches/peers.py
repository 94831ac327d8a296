"""The MPI libraries that transom is measured against, and how to start each at its best."""

import os
import shlex
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_name("rma_bench.c")
HOME = Path(os.environ.get("PEERS", Path.home() / ".cache/transom-peers"))

OPEN_MPI = "--allow-run-as-root --oversubscribe --mca btl_tcp_if_include lo"
LOOPBACK = "-hosts 127.0.0.1 -iface lo"
# Each library's compiler and launcher.
LIBRARIES = {
    "ompi4": ("mpicc.openmpi", f"mpirun.openmpi {OPEN_MPI}"),
    "ompi5": (f"{HOME}/ompi5/bin/mpicc", f"{HOME}/ompi5/bin/mpirun {OPEN_MPI}"),
    "mpich4": ("mpicc.mpich", f"mpirun.mpich {LOOPBACK} -bind-to core"),
    "mpich5": (f"{HOME}/mpich5/bin/mpicc", f"{HOME}/mpich5/bin/mpirun {LOOPBACK} -bind-to core"),
    "impi": (f"{HOME}/impi/bin/mpicc", f"{HOME}/impi/bin/mpiexec {LOOPBACK}"),
}

OSC_UCX = "OMPI_MCA_osc=ucx OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any"
UCX_SHM = "UCX_TLS=self,sm"
UCX_TCP = "UCX_TLS=self,tcp UCX_NET_DEVICES=lo"
# A peer is a library with settings. Those with a progress thread run only the busy-target case.
ONE_NODE = {
    "ompi4": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm,rdma,pt2pt",
    "ompi5": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm OMPI_MCA_osc=sm,rdma",
    "ompi5/ucx": f"{OSC_UCX} {UCX_SHM}",
    "mpich4": UCX_SHM,
    "mpich5": UCX_SHM,
    "impi": "I_MPI_FABRICS=shm",
    "mpich5/async": f"MPIR_CVAR_ASYNC_PROGRESS=1 {UCX_SHM}",
}
OVER_TCP = {
    "ompi4": "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_osc=pt2pt",
    "ompi5/ucx": f"{OSC_UCX} {UCX_TCP}",
    "mpich5/ucx": f"MPIR_CVAR_NOLOCAL=1 {UCX_TCP}",
    "mpich5/ofi": "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo",
    "mpich5/async": f"MPIR_CVAR_ASYNC_PROGRESS=1 MPIR_CVAR_NOLOCAL=1 {UCX_TCP}",
}
CROWDED = {name: ONE_NODE[name] for name in ("ompi4", "ompi5", "mpich5", "impi")}


def command(
    name: str, settings: str, ranks: int, folder: Path, wrapper: str = "", source: Path = SOURCE
) -> list[str]:
    """Builds a benchmark for a peer in `folder`, and returns the command that runs it."""
    library = name.split("/")[0]
    compiler, launcher = LIBRARIES[library]
    program = folder / library
    home = f"env I_MPI_ROOT={HOME}/impi LD_LIBRARY_PATH={HOME}/{library}/lib"
    if not program.exists():
        build = f"{home} OMPI_CC=gcc MPICH_CC=gcc {compiler} -O2 -pthread {source} -o {program}"
        subprocess.run(shlex.split(build), check=True)
    return shlex.split(f"{home} {settings} {launcher} -n {ranks} {wrapper} {program}")
