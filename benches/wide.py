"""Times what the scoreboard leaves out, and prints a table for each part."""

import argparse
import contextlib
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import peers
from measure import RELEASE, TRANSOM, figure, numbers, output, table

HERE = Path(__file__).parent
TWO_NODES = "--nodes 2 --fabric tcp"
PLACES = {"one node": "", "TCP": TWO_NODES}
# The measurements of features.c that count together, by the start of their names.
FAMILIES = {
    "1 byte to 1 GiB": "put_|get_|unaligned_",
    "blocks of 1 to 1,024 doubles": "blocks_",
    "ten reductions": "sum_|prod_|max|min_|bxor_|lor_|replace_",
    "a datatype used once": "type_used_once",
    "requests": "request",
    "contended locks and atomics": "contended_",
    "four threads": "threads",
    "attach and detach": "attach_",
    "making a window": "allocate_|create_",
}
KINDS = ("allocate", "create", "dynamic")


def shell(command: str) -> str:
    return output(["sh", "-c", command], seconds=600)


def features(folder: Path) -> None:
    """features.c under `transom mpi`, as its mean and least speed-up over the best peer."""

    def run(name: str, settings: str, layer: str = "") -> dict[str, float]:
        command = peers.command(name, settings, 2, folder, layer, HERE / "features.c")
        threads = [f"{kind}/threads" for kind in KINDS]
        runs = (output([*command, *only], bool(layer), 60) for only in ([], threads))
        return numbers("".join(runs))

    cells: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    rivals = {"one node": ("ompi4", "ompi5", "mpich5", "impi"), "TCP": ("ompi4", "mpich5/ofi")}
    for (place, options), settings in zip(PLACES.items(), (peers.ONE_NODE, peers.OVER_TCP), strict=True):
        theirs = [run(name, settings[name]) for name in rivals[place]]
        for name, ours in run("ompi4", peers.ONE_NODE["ompi4"], f"{TRANSOM} mpi {options}").items():
            kind, what = name.split("/")
            kind = what.split("_")[0] if kind == "window" else kind
            family = next(family for family, start in FAMILIES.items() if re.match(start, what))
            if times := [peer[name] for peer in theirs if name in peer]:
                cells[family][f"{place}, {kind}"].append(min(times) / ours)
                print(f"{place}: {name} {figure(ours)} ns, {min(times) / ours:.2f}", file=sys.stderr)

    def summary(ratios: list[float]) -> str:
        least = f" ({min(ratios):.2f})" if len(ratios) > 1 else ""
        return f"{statistics.geometric_mean(ratios):.2f}{least}" if ratios else ""

    columns = [f"{place}, {kind}" for place in PLACES for kind in KINDS]
    table(["Speed-up", *columns], ([family, *(summary(cells[family][c]) for c in columns)] for family in FAMILIES))


def interfaces(folder: Path) -> None:
    """The same calls through Rust, C and Fortran."""
    shell(f"{HERE}/../crates/transom-c/install --from {RELEASE} {folder}")
    os.environ.update(PKG_CONFIG_PATH=f"{folder}/lib/pkgconfig", LD_LIBRARY_PATH=f"{folder}/lib")
    for compiler, suffix, package in (("cc", "c", "transom"), ("gfortran", "f90", "transom-fortran")):
        flags = f"$(pkg-config --cflags --libs {package})"
        shell(f"{compiler} -O2 {HERE}/interfaces/calls.{suffix} -o {folder}/{suffix} {flags}")
    programs = {"Rust": RELEASE / "examples/calls", "C": folder / "c", "Fortran": folder / "f90"}
    runs = {name: f"{program} allocate" for name, program in programs.items()}
    runs |= {f"{name}, create": f"{program} create" for name, program in programs.items()}
    runs |= {f"{name}, TCP": f"{TWO_NODES} {program} allocate" for name, program in programs.items()}
    times = {name: numbers(shell(f"{TRANSOM} run -n 2 {run}")) for name, run in runs.items()}
    rows = ([call, *(figure(row[call]) if call in row else "" for row in times.values())] for call in times["Rust"])
    table(["ns", *times], rows)


def scale(_: Path) -> None:
    """What a rank, a window and a block cost as there come to be ten times as many."""
    runs = {}
    for nodes in (1, 4):
        for ranks, windows, blocks in ((8, 100, 10_000), (80, 100, 10_000), (8, 1000, 100_000)):
            launch = f"{TRANSOM} run -n {ranks} --nodes {nodes} --fabric tcp {RELEASE}/examples/scale"
            started = time.monotonic()
            shell(f"{launch} 1 1")
            short = {"rank/shortest job": 1e9 * (time.monotonic() - started) / ranks}
            name = f"{nodes} × {ranks // nodes} ranks, {windows:,} windows, {blocks:,} blocks"
            runs[name] = short | numbers(shell(f"{launch} {windows} {blocks}"))
    costs = next(iter(runs.values()))
    table(["ns or KiB", *costs], ([name, *map(figure, run.values())] for name, run in runs.items()))


def programs(folder: Path) -> None:
    """Other people's programs, and a coarray stencil, on MPICH 4 with and without transom."""
    sys.path.append(str(HERE / "../tests/mpi"))
    suites = __import__("suites")
    suites.prepare()
    suites.install("libcoarrays-mpich-dev")
    shell(f"mpifort.mpich -O2 -fcoarray=lib {HERE}/stencil.f90 -o {folder}/stencil -lcaf_mpich")
    perf2 = next(test.command[0] for test in suites.global_arrays() if test.name == "perf2")
    imb = f"{next(suites.imb()).command[0]} -msglog 3:18 -iter 100 -time 0.05"

    def columns(text: str, wanted: slice) -> list[float]:
        rows = (line.split() for line in text.splitlines() if re.match(r"\s*[1-9]\d*\s+\d+\s", line))
        return [max(float(cell), 0.005) for row in rows for cell in row[wanted]]

    # Each program's command, and how to find its times.
    works: dict[str, tuple[str, Callable[[str], list[float]]]] = {
        "Coarray stencil": (f"{folder}/stencil", lambda text: [numbers(text)["step"]]),
        "Global Arrays' perf2": (perf2, lambda text: columns(text, slice(2, None, 2))),
        "IMB-RMA's puts and gets": (f"{imb} Unidir_put Unidir_get Bidir_put Bidir_get", lambda text: columns(text, slice(2, 3))),
        "IMB-RMA's atomics": (f"{imb} Accumulate Get_accumulate Fetch_and_op Compare_and_swap", lambda text: columns(text, slice(2, 3))),
    }  # fmt: skip
    launcher = f"env LD_LIBRARY_PATH={suites.BUILT} {peers.LIBRARIES['mpich4'][1]} -n 2"
    networks = (peers.ONE_NODE["mpich4"], peers.OVER_TCP["mpich5/ucx"])

    def speed_up(name: str, network: str, options: str) -> str:
        command, times = works[name]
        plain = times(shell(f"{network} {launcher} {command}"))
        ours = times(shell(f"{networks[0]} {launcher} {TRANSOM} mpi {options} {command}"))
        ratios = [theirs / mine for theirs, mine in zip(plain, ours, strict=True)]
        return f"{statistics.median(ratios):.1f}" + (f" ({min(ratios):.2f})" if len(ratios) > 1 else "")

    places = list(zip(networks, PLACES.values(), strict=True))
    table(["Speed-up", *PLACES], ([name, *(speed_up(name, *place) for place in places)] for name in works))


def cpu_seconds(launcher: int) -> dict[tuple[str, str], tuple[str, float]]:
    """The kind and the CPU time so far of each thread of the launcher's ranks and agents."""
    threads = {}
    for task in Path("/proc").glob("[0-9]*/task/*"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{launcher}\n" in (task / "status").read_text():
                agent = b"agent" in (task / "cmdline").read_bytes()
                service = "service" in (task / "comm").read_text()
                kind = "Agents" if agent else "Service threads" if service else "Ranks"
                threads[task.parts[2], task.name] = kind, int((task / "schedstat").read_text().split()[0]) / 1e9
    return threads


def cpu(_: Path) -> None:
    """Where the CPU time of a whole run of `transom bench` goes."""
    runs = {
        "One node, allocate": "transom bench allocate",
        "One node, create": "transom bench create",
        "One node, create, busy target only": "transom bench create 0 busy_acc_patch",
        "TCP, allocate": f"{TWO_NODES} transom bench allocate",
        "TCP, allocate, busy target only": f"{TWO_NODES} transom bench allocate 0 busy_acc_patch",
    }
    kinds, rows = ("Ranks", "Service threads", "Agents"), []
    for name, run in runs.items():
        threads: dict[tuple[str, str], tuple[str, float]] = {}
        started = time.monotonic()
        with subprocess.Popen(shlex.split(f"{TRANSOM} run -n 2 {run}"), stdout=subprocess.DEVNULL) as job:
            while job.poll() is None:
                threads |= cpu_seconds(job.pid)
                time.sleep(0.05)
        if job.returncode:
            sys.exit(f"{run}: exit status {job.returncode}")
        used = [sum(seconds for of, seconds in threads.values() if of == kind) for kind in kinds]
        rows.append([name, *(f"{seconds:.2f}" for seconds in (time.monotonic() - started, *used))])
    table(["Seconds", "Elapsed", *kinds], rows)


PARTS = {part.__name__: part for part in (features, interfaces, scale, programs, cpu)}


def main() -> None:
    parts = "\n".join(f"{name}: {part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser("benches/run wide", description=__doc__, epilog=parts)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    for name in parser.parse_args().part or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
