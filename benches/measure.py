"""Runs benchmark programs, which print a name and a number on each line, and shows the numbers."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "target/release"
TRANSOM = shlex.quote(str(RELEASE / "transom"))


def output(command: list[str], ours: bool = True, seconds: int = 90) -> str:
    """What a command prints. A peer may fail or run out of time; transom may not."""
    limited = ["timeout", str(seconds), *command]
    run = subprocess.run(limited, capture_output=True, text=True, check=False)
    failure = f"{shlex.join(command)}: exit status {run.returncode}"
    if run.returncode and ours:
        sys.exit(f"{run.stdout}{run.stderr}{failure}")
    if run.returncode:
        print(failure, file=sys.stderr)
    return run.stdout


def numbers(text: str) -> dict[str, float]:
    rows = [line.split() for line in text.splitlines()]
    return {row[0]: float(row[1]) for row in rows if len(row) == 2 and row[1].replace(".", "").isdigit()}


def figure(value: float) -> str:
    return f"{value:,.{int(value < 100)}f}"


def table(head: list[str], rows: Iterable[list[str]]) -> None:
    """Prints Markdown."""
    print(f"\n| {' | '.join(head)} |\n|---|{'--:|' * (len(head) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
