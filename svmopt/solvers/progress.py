"""A line of progress from svmopt's own solvers."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 5.0


def watched() -> bool:
    """Whether stderr is a terminal or a notebook."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


class Progress:
    """Prints every line when a log was asked for; otherwise one every few seconds, if a person is watching."""

    def __init__(self, solver: str, log: bool) -> None:
        self.solver, self.log = solver, log
        self.started = self.last = time.monotonic()

    def show(self, text: str) -> None:
        now = time.monotonic()
        line = f"{self.solver} {now - self.started:7.2f} s  {text}"
        if self.log:
            print(line)
        elif now - self.last > _QUIET_SECONDS and watched():
            self.last = now
            print(line, file=sys.stderr)
