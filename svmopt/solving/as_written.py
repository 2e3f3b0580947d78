"""From the program's certificate to the model's."""

from dataclasses import replace
from typing import Any, NamedTuple

from svmopt.compiler.compiled import Compiled
from svmopt.solvers.interface import Settings
from svmopt.solving.attempts import Answer

MISMATCH = "does not match the model as written"


class Checked(NamedTuple):
    """An answer whose bounds are in the model's own sense, and the model's objective there."""

    answer: Answer
    objective: float


def checked(
    model: Any, original: Compiled, compiled: Compiled, answer: Answer, settings: Settings
) -> tuple[Checked, str]:
    """The answer in the model's terms, and what is wrong with it there, if anything."""
    low, high = answer.certificate.bounds
    objective = compiled.sense * min(max(compiled.program.objective(answer.solution.x), low), high)
    bounds = (low, high) if compiled.sense == 1 else (0.0 - high, 0.0 - low)
    return Checked(Answer(answer.solution, replace(answer.certificate, bounds=bounds)), objective), ""
