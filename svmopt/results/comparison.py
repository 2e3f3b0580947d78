"""Do results for one problem agree, as closely as their certificates say they must?

A gap of g puts the objective within g of the optimum and, since the objective has 1/2 w.w in it, w within
sqrt(2 g |objective|) of the optimal one. Every tolerance below follows from those two.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from svmopt._util.arrays import Array, largest, row_dots
from svmopt._util.hooks import call_hook
from svmopt.errors import InputError
from svmopt.proof.certificate import NOISE
from svmopt.results.result import Result, fit_of
from svmopt.results.uniqueness import firmness

Verdict = Literal["agrees", "disagrees", "failed", "skipped"]

QUANTITIES = ("objective", "w", "b", "slacks", "decision", "alpha", "support")
_USELESS = 0.05  # a certificate looser than this bounds nothing worth comparing
_ROUNDING = 1e-13


class Difference(NamedTuple):
    size: float
    allowed: float

    @property
    def excess(self) -> float:
        """Above 1 is a disagreement."""
        return math.inf if math.isnan(self.size) else self.size and self.size / (self.allowed or math.ulp(0))


def standard_objective(result: Result) -> float:
    """The objective in the convention that starts with 1/2 w.w."""
    return result.objective / (result._fit.scale if result._fit else 1.0)


def differences(first: Result, second: Result) -> dict[str, Difference]:
    """For each quantity that the problem determines uniquely."""
    pair = (first, second)
    gap = sum(result.certificate.worst + _ROUNDING for result in pair)
    objectives = [standard_objective(result) for result in pair]
    size = max(map(abs, objectives))
    found = {"objective": Difference(abs(objectives[0] - objectives[1]), 2 * gap * size)}
    if first._fit is None or second._fit is None or not (first._fit.w_unique and second._fit.w_unique):
        return found
    dataset = first._fit.dataset
    if fit_of(first).scores.shape != fit_of(second).scores.shape:
        raise InputError("These results are not for the same rows, so they cannot be compared.")

    reach = 2 * math.sqrt(2 * gap * size)
    X, noise, shift = dataset.X, 0.0, 0.0
    if first.w is not None and second.w is not None and first.w.shape == second.w.shape:
        found["w"] = Difference(float(np.linalg.norm(first.w - second.w)), reach)
        noise = 16 * NOISE * largest(abs(X) @ np.abs(first.w).T)
        shift = largest((first.w - second.w) @ np.asarray(X.mean(axis=0)).ravel())  # b moves with w off the origin
    radius = math.sqrt(largest(row_dots(X, X) if dataset.gram is None else dataset.gram.diagonal))
    spread = max(largest(fit_of(first).scores - fit_of(first).scores.mean()), largest(dataset.y - dataset.y.mean()))
    # With one huge feature the bound through |w| would excuse anything, so the scores' own size caps it.
    allowed = (
        min(2 * radius * reach, 10 * math.sqrt(gap) * spread) + noise + 1e3 * _ROUNDING * (spread + largest(first.b))
    )
    found["b"] = Difference(largest(np.asarray(first.b - second.b)), allowed + shift)
    found["decision"] = Difference(largest(fit_of(first).scores - fit_of(second).scores), allowed)
    if first._fit.rows is None or second._fit.rows is None:
        return found
    found["slacks"] = Difference(largest(first.slacks - second.slacks), 2 * allowed)
    if all(result.status == "optimal" and result._solution.exact_support and result.alpha_unique for result in pair):
        size, firm = largest(first.alpha), firmness(first._fit)
        if reach > 0.05 * size * firm:
            return found  # unique in theory, but the certificates do not pin the multipliers down
        allowed = max(reach / firm, size * 10 * math.sqrt(gap))
        found["alpha"] = Difference(largest(first.dual_coef - second.dual_coef), allowed)
        disputed: Array = np.setxor1d(first.support, second.support)
        found["support"] = Difference(int((np.abs(first.alpha + second.alpha)[disputed] > allowed).sum()), 0.5)
    return found


@dataclass(frozen=True)
class Run:
    """One formulation under one solver. Runs of the same `problem` must agree."""

    problem: str
    formulation: str
    solver: str
    result: Result | None = None
    verdict: Verdict = "skipped"
    note: str = ""
    differences: Mapping[str, Difference] | None = None

    @property
    def label(self) -> str:
        return f"{self.formulation} / {self.solver}"


def _comparable(result: Result | None) -> bool:
    return result is not None and result.certificate.worst < _USELESS and result.certificate.basis != "local"


def judged(runs: list[Run]) -> list[Run]:
    """The runs with their verdicts, each against the first optimal run of its problem."""
    verdicts = []
    for run in runs:
        result, peers = (
            run.result,
            [r.result for r in runs if r.problem == run.problem and r.result is not None],
        )
        reference = min(filter(_comparable, peers), key=lambda peer: peer.status != "optimal", default=None)
        found, verdict, note = None, run.verdict, run.note
        if result is not None and reference is not None and _comparable(result):
            found = differences(reference, result)
            wrong = [name for name, difference in found.items() if difference.excess > 1]
            verdict, note = ("disagrees", "on " + ", ".join(wrong)) if wrong else ("agrees", _caveat(result))
        elif result is not None and result.status == "local":
            verdict, note = "skipped", "not convex, so local optima need not agree"
        elif result is not None:
            verdict, note = "failed", f"{result.status}: {result.attempts[-1].outcome}"
        verdicts.append(Run(run.problem, run.formulation, run.solver, result, verdict, note, found))
    return verdicts


def _caveat(result: Result) -> str:
    if result.status != "optimal":
        return f"to its own accuracy, {result.certificate.worst:.0e}"
    if result._fit is None:
        return ""
    if not result._fit.w_unique:
        return "w need not be unique"
    loose = ["b"] * bool(np.any(result.b_interval[0] < result.b_interval[1]))
    loose += ["alpha"] * (result._fit.rows is not None and result.alpha_unique is False)
    return f"{' and '.join(loose)} not unique" if loose else ""


@dataclass(frozen=True, repr=False)
class Report:
    runs: tuple[Run, ...]

    @property
    def ok(self) -> bool:
        """No run disagrees, two or more agree, and every formulation that was run has a certified answer."""
        return not self._faults()

    def _faults(self) -> list[str]:
        faults = [f"{run.label} disagrees {run.note}" for run in self.runs if run.verdict == "disagrees"]
        tried = dict.fromkeys(run.formulation for run in self.runs if run.verdict != "skipped")
        proved = {run.formulation for run in self.runs if run.result is not None and run.result.status == "optimal"}
        loose = {run.formulation for run in self.runs if run.verdict == "agrees"} if proved else set()
        faults += [f"no solver's answer to {name} could be checked" for name in tried if name not in proved | loose]
        agreeing = [run.problem for run in self.runs if run.verdict == "agrees"]
        return faults or ["there are no two answers to compare"] * (len(agreeing) == len(set(agreeing)))

    @property
    def summary(self) -> str:
        counts = pd.Series([run.verdict for run in self.runs]).value_counts()
        others = ", ".join(f"{counts[name]} {name}" for name in ("failed", "skipped") if name in counts)
        if faults := self._faults():
            return f"No agreement: {'; '.join(faults[:3])}{f'; and {len(faults) - 3} more' * (len(faults) > 3)}."
        return f"All {counts['agrees']} answers agree{f' ({others})' * bool(others)}."

    def to_frame(self) -> pd.DataFrame:
        """One line per run. The d_ columns are differences from the reference; NaN where not compared."""
        lines = []
        for run in self.runs:
            line: dict[str, Any] = {
                name: getattr(run, name) for name in ("problem", "formulation", "solver", "verdict")
            }
            line |= dict.fromkeys(("status", "objective", "gap", "seconds"))
            if (result := run.result) is not None:
                line |= {"status": result.status, "objective": standard_objective(result)}
                line |= {"gap": result.certificate.gap, "seconds": result.seconds}
            found = run.differences or {}
            lines.append(
                line | {f"d_{q}": found[q].size if q in found else math.nan for q in QUANTITIES} | {"note": run.note}
            )
        return pd.DataFrame(lines)

    def agreement(self) -> pd.DataFrame:
        """For each pair of compared runs, their worst difference over its tolerance: above 1 they disagree."""
        runs = [(run, run.result) for run in self.runs if run.differences is not None and run.result is not None]
        matrix = np.full((len(runs), len(runs)), np.nan)
        for (i, (a, first)), (k, (b, second)) in itertools.combinations_with_replacement(enumerate(runs), 2):
            if a.problem == b.problem:
                matrix[i, k] = matrix[k, i] = max(d.excess for d in differences(first, second).values())
        labels = [run.label for run, _ in runs]
        return pd.DataFrame(matrix, index=labels, columns=labels)

    def _repr_html_(self) -> str:
        return str(call_hook("report_html", self))

    def __repr__(self) -> str:
        table = self.to_frame()[["formulation", "solver", "verdict", "objective", "gap", "d_decision", "note"]]
        return f"{table.to_string(index=False, na_rep='', max_colwidth=70)}\n{self.summary}"


def compare(results: Iterable[Result] | Mapping[str, Result]) -> Report:
    """Check that results for one problem agree. A mapping's keys name them in the report."""
    named = dict(results) if isinstance(results, Mapping) else {f"result {k}": r for k, r in enumerate(results)}
    if len(named) < 2 or not all(isinstance(result, Result) for result in named.values()):
        raise InputError("compare needs two or more results from svmopt.solve, in a list or a dict.")
    return Report(tuple(judged([Run("given", str(name), result.solver, result) for name, result in named.items()])))
