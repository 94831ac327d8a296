"""Keeps a comparison to runs in which the cores were equally far apart.

The host of a virtual machine may move its cores, which changes the cost of an exchange between them
severalfold. The best of several peers would be whichever had the luck.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from measure import output

# Distances within this factor count as the same.
ALIKE = 1.7
ATTEMPTS = 4


class Distance:
    """The usual round trip between two cores."""

    def __init__(self, folder: Path) -> None:
        self.program = str(folder / "distance")
        output(["cc", "-O2", "-pthread", str(Path(__file__).with_suffix(".c")), "-o", self.program])
        self.usual = statistics.median_high(self.probe(0.3) for _ in range(30))

    def probe(self, after: float) -> float:
        time.sleep(after)
        return float(output([self.program]))

    def is_usual(self, after: float = 0) -> bool:
        return 1 / ALIKE < self.probe(after) / self.usual < ALIKE

    def during(self, run: Callable[[], str]) -> str:
        """What `run` prints in an attempt that begins and ends at the usual distance, or else in the last."""
        for _ in range(ATTEMPTS):
            began = any(self.is_usual(0.1) for _ in range(50))
            printed = run()
            if began and self.is_usual():
                return printed
        print("the cores kept moving, so one run is from an unusual distance", file=sys.stderr)
        return printed
