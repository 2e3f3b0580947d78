"""svmopt.verify: solve every formulation of one problem with every solver, and compare the answers."""

import inspect
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from svmopt import formulations as F, solvers as registry
from svmopt._util import checks
from svmopt._util.inputs import guessed_task
from svmopt.compiler.compile import compile_model
from svmopt.errors import InputError, ModelError, NotSeparableError, SvmoptError, TooLargeError
from svmopt.kernels import Kernel, KernelLike, Linear, as_kernel
from svmopt.modelling.dataset import dataset_of
from svmopt.program.program import Program
from svmopt.results.comparison import LEFT_OUT, Report, Run, judged
from svmopt.results.result import Result
from svmopt.solvers.interface import factorisation_work
from svmopt.solving.solve import solve_quietly
from svmopt.symbolic.dual_model import dualize
from svmopt.symbolic.kernelization import kernelize

_MANY_ROWS = 2000  # with more, and no solvers named, the slow ones are left out
_BRIEF_SECONDS = 5.0  # what each solver but the most promising then gets
_WORK_PER_SECOND = 1e9  # a hopeful speed, for a solver that does not estimate its own time


class _Schedule:
    """How long each solve may take. On many rows it leaves out the solvers that are, or have been, slow."""

    def __init__(self, names: list[str], tol: float, time_limit: float, *, may_leave_out: bool) -> None:
        self.names, self.tol, self.time_limit, self.may_leave_out = names, tol, time_limit, may_leave_out
        self.slow: set[tuple[str, str]] = set()  # (problem, solver)

    def is_full_run(self, name: str, program: Program, rows: int, required: bool) -> bool:
        """Whether the solver gets the whole time limit."""
        if not self.may_leave_out or rows <= _MANY_ROWS:
            return True
        first = next(registry.by_cost(program), None)
        return required and (first is None or first.name == name)

    def reason_to_leave_out(self, name: str, program: Program, problem: str) -> str | None:
        """For a solver that would get only a brief run."""
        if (problem, name) in self.slow:
            return "it did not finish an earlier formulation"
        solver = registry.SOLVERS[name]
        seconds = registry.cost(solver, program)
        if seconds == math.inf and solver.needs_dense_kernel:
            seconds = factorisation_work(program) / _WORK_PER_SECOND
        return f"it would take about {seconds:.0f} s" if 2 * _BRIEF_SECONDS < seconds < math.inf else None


class _Entry(NamedTuple):
    """A model to solve. Entries with the same `problem` must agree."""

    problem: str
    formulation: str
    build: Callable[[], Any]
    required: bool = True  # whether having no optimum is a fault, or only a reason to skip


def verify(
    X: Any,
    y: Any = None,
    *,
    formulation: Callable[..., Any] | None = None,
    kernel: KernelLike | None = None,
    task: Literal["classification", "regression"] | Any = None,
    solvers: Iterable[str] | None = None,
    tol: float = 1e-6,
    time_limit: float = 60.0,
    progress: Callable[[str, int, int], None] | None = None,
    **parameters: Any,
) -> Report:
    """Solve every formulation that applies with every solver, and report whether they agree.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, features)
        The training points.
    y : array-like of shape (rows,), optional
        Labels or targets. Only a one-class formulation goes without.
    formulation : callable, optional
        Your own variant, to check across solvers and against its derived dual. By default the built-in
        primals and duals of the task are compared.
    kernel : Kernel, str or callable, optional
        A primal is kernelised with it. By default the model is linear.
    task : {"classification", "regression"}, optional
        By default regression if epsilon is given or y has fractional values, else classification. With
        `formulation`, it is passed on as that function's own argument of this name.
    solvers : iterable of str, optional
        By default all of them. On more than 2,000 rows, each but the most promising then gets 5 seconds, and the
        report lists those that were left out.
    tol : float, default 1e-6
        As in `solve`.
    time_limit : float, default 60
        In seconds, for each solve.
    progress : callable, optional
        Called before each solve with its label, the number done and the total.
    **parameters
        C or lam, epsilon and sample_weight; or the arguments of `formulation`, its row data among them.

    Returns
    -------
    Report
        One run for each formulation and solver. `report.ok` says whether they agree.

    Raises
    ------
    InputError
        If the data or an argument cannot be used.
    NotSeparableError
        If a hard margin or tube was asked for and none exists.
    """
    may_leave_out = solvers is None
    if solvers is None:
        solvers = registry.checking_order(with_integers=formulation is not None)
    names = [solvers] if isinstance(solvers, str) else list(solvers)
    for name in names:
        registry.check_known(name)
    checks.positive("time_limit", time_limit)
    checks.positive("tol", tol)
    best: dict[str, Result] = {}
    if formulation is not None:
        if task is not None:
            own = inspect.signature(formulation).parameters.values()
            if not any(one.name == "task" or one.kind is one.VAR_KEYWORD for one in own):
                raise InputError("A formulation decides its own task. Drop task.")
            parameters["task"] = task
        entries = _variant(formulation, (X,) if y is None else (X, y), kernel, parameters)
    else:
        entries = _built_in(X, y, as_kernel("linear" if kernel is None else kernel), task, parameters, best)

    runs: list[Run] = []
    schedule = _Schedule(names, tol, time_limit, may_leave_out=may_leave_out)
    for number, entry in enumerate(entries):
        for offset, run in enumerate(_runs(entry, schedule, first=number == 0)):
            if progress is not None:
                done = number * len(names) + offset
                progress(f"{entry.formulation} / {names[offset]}", done, len(entries) * len(names))
            outcome = run()
            runs.append(outcome)
            if outcome.result is not None and outcome.result.status == "optimal":
                best.setdefault(entry.problem, outcome.result)
            if outcome.solver == "all":
                break
    return Report(tuple(judged(runs)))


def _runs(entry: _Entry, schedule: _Schedule, first: bool) -> list[Callable[[], Run]]:
    """A pending run for each solver. A run of the solver "all" stands for the others too."""
    start = partial(Run, entry.problem, entry.formulation)
    try:
        model = entry.build()
        program, dataset = compile_model(model).program, dataset_of(model)
    except SvmoptError as error:
        if first:
            raise  # the input itself is at fault
        return [partial(start, "all", note=str(error))]

    def run(name: str) -> Run:
        if name in registry.SOLVERS and (reason := registry.refusal(name, program)):
            return start(name, note=reason)
        is_full = schedule.is_full_run(name, program, 0 if dataset is None else len(dataset.y), entry.required)
        if not is_full and (reason := schedule.reason_to_leave_out(name, program, entry.problem)):
            return start(name, note=f"{LEFT_OUT}: {reason}")
        seconds = schedule.time_limit if is_full else min(schedule.time_limit, _BRIEF_SECONDS)
        try:
            result = solve_quietly(model, name, schedule.tol, seconds)
        except NotSeparableError as error:
            if first:
                raise
            cause = (
                "the classes cannot be separated" if error.epsilon is None else f"needs epsilon >= {error.epsilon:.6g}"
            )
            return start("all", verdict="failed" if entry.required else "skipped", note=cause)
        except SvmoptError as error:
            excused = isinstance(error, TooLargeError) or (isinstance(error, InputError) and not entry.required)
            return start(name, verdict="skipped" if excused else "failed", note=str(error))
        if not is_full and result.status == "time_limit":
            schedule.slow.add((entry.problem, name))
            return start(name, note=f"{LEFT_OUT}: it did not finish in {seconds:g} s")
        return start(name, result)

    return [partial(run, name) for name in schedule.names]


def _variant(
    formulation: Any, data: tuple[Any, ...], kernel: KernelLike | None, parameters: dict[str, Any]
) -> list[_Entry]:
    """The user's formulation and its derived dual."""
    name = getattr(formulation, "__name__", "formulation")
    signature = inspect.signature(formulation)
    if "row_data" in parameters and "row_data" not in signature.parameters:  # as tune takes it
        parameters = {key: value for key, value in parameters.items() if key != "row_data"} | dict(
            parameters["row_data"]
        )
    if kernel is not None and "kernel" in signature.parameters:
        parameters = parameters | {"kernel": kernel}
    elif kernel is not None:
        formulation = kernelize(formulation, kernel)
    try:
        signature.bind(*data, **parameters)
    except TypeError as error:
        raise InputError(f"{name}{signature} cannot take these arguments: {error}.") from error
    build = partial(formulation, *data, **parameters)
    return [_Entry(name, name, build), _Entry(name, f"dual of {name}", lambda: dualize(build()))]


def _built_in(
    X: Any, y: Any, kernel: Kernel, task: str | None, given: dict[str, Any], best: dict[str, Result]
) -> list[_Entry]:
    """The built-in forms of the soft and of the hard problem. `best` gains each problem's first optimum as they run."""
    if y is None:
        raise InputError("verify needs y, the labels or targets.")
    if task is None and "epsilon" in given:
        task = "regression"
    elif task is None:
        task = guessed_task(np.asarray(y)) if np.asarray(y).dtype.kind == "f" else "classification"
    regression = checks.choice("task", task, ("classification", "regression")) == "regression"
    allowed = {"C", "sample_weight", "epsilon" if regression else "lam"}
    if unknown := given.keys() - allowed:
        raise InputError(f"verify has no parameter {min(unknown)!r} for {task}. It takes {', '.join(sorted(allowed))}.")
    if "C" in given and "lam" in given:
        raise InputError("Give C or lam, not both: they are one trade-off, with C = 1 / (2 lam m) for m rows.")
    rows, linear = max(np.shape(y)[0] if np.ndim(y) else 0, 1), isinstance(kernel, Linear)
    C = 1 / (2 * checks.positive("lam", given["lam"]) * rows) if "lam" in given else given.get("C", 1.0)
    hard_only = checks.positive("C", C, infinite=True) == math.inf
    shared = {name: value for name, value in given.items() if name in ("epsilon", "sample_weight")}
    unweighted = shared if hard_only else {name: value for name, value in shared.items() if name == "epsilon"}
    dual = partial(F.svr_dual if regression else F.kernel_dual, X, y, kernel=kernel)
    dual_name, primal_name = ("svr_dual", "svr") if regression else ("kernel_dual", "soft_margin")

    def primal(function: Callable[..., Any], **options: Any) -> Any:
        return (function if linear else kernelize(function, kernel))(X, y, **options)

    def large_C() -> Any:
        if "hard" not in best:
            raise ModelError("there is no hard solution to compare with")
        # Any C above the hard problem's multipliers leaves its solution optimal.
        return primal(F.svr if regression else F.soft_margin, C=2 * best["hard"].alpha.max() or 1.0, **unweighted)

    soft = [_Entry("soft", dual_name, partial(dual, C=C, **shared))]
    if regression:
        soft.append(_Entry("soft", "svr", partial(primal, F.svr, C=C, **shared)))
        hard_primal = _Entry("hard", "svr (hard)", partial(primal, F.svr, C=math.inf, **unweighted), hard_only)
    else:
        soft.append(_Entry("soft", "representer", partial(F.representer, X, y, C=C, kernel=kernel, **shared)))
        for function in (F.soft_margin, F.hinge):
            soft.append(_Entry("soft", function.__name__, partial(primal, function, C=C, **shared)))
            lam = 1 / (2 * C * rows)
            soft.append(_Entry("soft", f"{function.__name__} (lam)", partial(primal, function, lam=lam, **shared)))
        hard_primal = _Entry("hard", "hard_margin", partial(primal, F.hard_margin), hard_only)
    hard = [
        _Entry("hard", f"{dual_name} (hard)", partial(dual, C=math.inf, **unweighted), hard_only),
        hard_primal,
        _Entry("hard", f"{primal_name} (large C)", large_C, hard_only),
    ]
    return hard if hard_only else soft + hard
