"""What every solver is told, and the checks that several share."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from svmopt._util.progress import Progress
from svmopt.errors import InputError
from svmopt.program.program import Program, Solution

_PROGRESS_SECONDS = 5.0


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-6
    deadline: float = math.inf  # on time.monotonic's clock
    options: Mapping[str, Any] = field(default_factory=dict)
    log: bool = False
    start: Solution | None = None

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def progress(self, solver: str) -> Progress:
        """The reporter for one of svmopt's own solvers."""
        return Progress(solver, log=self.log, interval=_PROGRESS_SECONDS)

    def own_options(self, solver: str, **defaults: Any) -> dict[str, Any]:
        """`defaults`, overridden by the user's options, for one of svmopt's own solvers."""
        for name in self.options.keys() - defaults.keys():
            raise InputError(f"{solver} has no option {name!r}. Its options are {', '.join(defaults)}.")
        return defaults | dict(self.options)


def bad_option(solver: str, name: str, value: Any) -> InputError:
    return InputError(f"{solver} does not accept the option {name}={value!r}. See {solver}'s own list of options.")


def convex_refusal(program: Program, *, cones: bool = False, integers: bool = False) -> str | None:
    """Why a solver for convex QPs cannot take the program, if it cannot."""
    if program.integer.any() and not integers:
        return "it takes no integer variables"
    if program.cones and not cones:
        return "it takes no quadratic or cone constraints"
    if (eigenvalue := program.negative_eigenvalue) is not None:
        return f"it needs a convex problem, but the kernel or objective has the negative eigenvalue {eigenvalue:.6g}"
    return None
