"""The interface of a reduction, and a chain of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from svmopt.program.program import Program, Solution


class NotReducible(Exception):
    """A reduction that is meant for this kind of program met an obstacle, which the message names."""


class Reduction(ABC):
    """One exact rewriting of the program `source`.

    An instance serves one program. `accepts` is asked first, then `apply`, and each may keep what the later
    calls need.
    """

    def __init__(self, source: Program) -> None:
        self.source = source

    @abstractmethod
    def accepts(self) -> bool:
        """Whether the reduction is meant for this program. A chain skips it if not."""

    @abstractmethod
    def apply(self) -> Program:
        """The equivalent program. May raise NotReducible."""

    @abstractmethod
    def invert(self, solution: Solution) -> Solution:
        """The source's solution, from one of the equivalent program."""

    def carry(self, solution: Solution) -> Solution:
        """The opposite of `invert`, for the reductions that a warm start passes through."""
        raise NotImplementedError


class Chain:
    """Reductions applied one after another. `program` is the outcome, and solutions go back in reverse."""

    def __init__(self, source: Program, steps: Iterable[type[Reduction]] = ()) -> None:
        self.source = self.program = source
        self.applied: list[Reduction] = []
        for step in steps:
            reduction = step(self.program)
            if reduction.accepts():
                self.program = reduction.apply()
                self.applied.append(reduction)

    def invert(self, solution: Solution) -> Solution:
        """The source's solution, from one of `program`."""
        for reduction in reversed(self.applied):
            solution = reduction.invert(solution)
        return solution

    def carry(self, solution: Solution) -> Solution:
        """A starting point for `program`, from a solution of the source."""
        for reduction in self.applied:
            solution = reduction.carry(solution)
        return solution
