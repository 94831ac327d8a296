"""Times transom beside every peer, and prints its speed-up over the best one for each case.

The exit status is 1 if transom gives a wrong result or misses a target.
"""

import argparse
import shlex
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import chart
import peers
from distance import Distance
from measure import TRANSOM, figure, numbers, output

BUSY = "busy_acc_patch"
APIS = ("Rust API", "MPI program")


@dataclass(frozen=True)
class Board:
    """One comparison, with the least geometric mean and least single speed-up for each API."""

    memory: str
    ranks: int
    peers: dict[str, str]
    targets: tuple[tuple[float, float], tuple[float, float]]
    options: str = ""
    # Where set, the busy-target case must reach this and is left out of the mean.
    busy_target: float | None = None
    cases: list[str] = field(default_factory=list)


BOARDS = {
    "allocate": Board("allocate", 2, peers.ONE_NODE, ((2.5, 0.9), (1.3, 0.8))),
    "create": Board("create", 2, peers.ONE_NODE, ((2.2, 0.7), (2.0, 0.7)), busy_target=10),
    "tcp": Board(
        "allocate", 2, peers.OVER_TCP, ((1.3, 0.7), (1.2, 0.6)), "--nodes 2 --fabric tcp", 20
    ),
    "crowded": Board(
        "allocate",
        8,
        peers.CROWDED,
        ((2.0, 1.0), (1.5, 0.9)),
        cases=["fence_put", "pscw_put", "halo_3d"],
    ),
}

# Nanoseconds by case, and then by contender.
Times = dict[str, dict[str, float]]


def contenders(board: Board, folder: Path) -> dict[str, list[str]]:
    commands = {
        name: peers.command(name, settings, board.ranks, folder)
        for name, settings in board.peers.items()
    }
    rust = f"{TRANSOM} run -n {board.ranks} {board.options} transom bench"
    layer = f"{TRANSOM} mpi {board.options}"
    mpi = peers.command("ompi4", peers.ONE_NODE["ompi4"], board.ranks, folder, layer)
    return commands | dict(zip(APIS, (shlex.split(rust), mpi), strict=True))


def measure(board: Board, shape: int, runs: int, folder: Path) -> Times:
    """Runs the contenders in turn, `runs` times round, and takes each one's median."""
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    commands, distance = contenders(board, folder), Distance(folder)
    print(f"a round trip between cores usually takes {distance.usual:.0f} ns", file=sys.stderr)
    for _ in range(runs):
        for name, command in commands.items():
            cases = [BUSY] if name.endswith("/async") else board.cases
            run = partial(output, [*command, board.memory, str(shape), *cases], ours=name in APIS)
            for case, time in numbers(distance.during(run)).items():
                samples[case][name].append(time)
    return {
        case: {name: statistics.median(times) for name, times in by_name.items()}
        for case, by_name in samples.items()
    }


def report(name: str, board: Board, times: Times) -> tuple[chart.Panel, list[str]]:
    """Prints a board as a Markdown table. Returns its speed-ups and the targets missed."""
    print(f"\n| {name} | Best peer | ns | {' | '.join(f'{api}, ns | Speed-up' for api in APIS)} |")
    print("|---|---|--:|--:|--:|--:|--:|")
    panel: chart.Panel = {api: {} for api in APIS}
    for case, row in times.items():
        # One peer's flush returns in half a TCP round trip, so it cannot be waiting for delivery.
        rivals = times["get_8"] if (name, case) == ("tcp", "put_8") else row
        best, peer = min((time, peer) for peer, time in rivals.items() if peer not in APIS)
        for api in APIS:
            panel[api][case] = best / row[api]
        ours = " | ".join(f"{figure(row[api])} | {panel[api][case]:.2f}" for api in APIS)
        print(f"| {case} | {peer} | {figure(best)} | {ours} |")

    floors = {BUSY: board.busy_target} if board.busy_target else {}
    misses, means = [], []
    for (api, speed_ups), (least_mean, least) in zip(panel.items(), board.targets, strict=True):
        mean = statistics.geometric_mean(v for case, v in speed_ups.items() if case not in floors)
        means.append(f" | **{mean:.2f}**")
        scores = [("mean", mean, least_mean)]
        scores += [(case, value, floors.get(case, least)) for case, value in speed_ups.items()]
        misses += [f"{name}, {api}: {what} {v:.2f} < {goal}" for what, v, goal in scores if v < goal]
    print(f"| **Geometric mean** | | |{' |'.join(means)} |", flush=True)
    return panel, misses


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("--board", action="append", choices=BOARDS, help="default: all")
    parser.add_argument("--shape", type=int, default=0, help="varies sizes, strides and indices")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, default="target/scoreboard.svg")
    options = parser.parse_args()
    panels, misses = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.board or BOARDS:
            times = measure(BOARDS[name], options.shape, options.runs, Path(folder))
            panels[name], missed = report(name, BOARDS[name], times)
            misses += missed
    chart.draw(panels, options.chart)
    if misses:
        sys.exit("\n".join(["\nShort of target:", *misses]))


if __name__ == "__main__":
    main()
