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
from svmopt.compiler.assembly import compile_model
from svmopt.errors import InputError, ModelError, NotSeparableError, SvmoptError, TooLargeError
from svmopt.kernels import Kernel, KernelLike, Linear, as_kernel
from svmopt.results.comparison import Report, Run, judged
from svmopt.results.result import Result
from svmopt.solving.solve import solve_quietly
from svmopt.symbolic.dual_model import dualize
from svmopt.symbolic.kernelization import kernelize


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
        By default all of them.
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
            if "task" not in inspect.signature(formulation).parameters:
                raise InputError("A formulation decides its own task. Drop task.")
            parameters["task"] = task
        entries = _variant(formulation, (X,) if y is None else (X, y), kernel, parameters)
    else:
        entries = _built_in(X, y, as_kernel("linear" if kernel is None else kernel), task, parameters, best)

    runs: list[Run] = []
    for number, entry in enumerate(entries):
        for offset, run in enumerate(_runs(entry, names, tol, time_limit, first=number == 0)):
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


def _runs(entry: _Entry, names: list[str], tol: float, time_limit: float, first: bool) -> list[Callable[[], Run]]:
    """A pending run for each solver. A run of the solver "all" stands for the others too."""
    start = partial(Run, entry.problem, entry.formulation)
    try:
        model = entry.build()
        program = compile_model(model).program
    except SvmoptError as error:
        if first:
            raise  # the input itself is at fault
        return [partial(start, "all", note=str(error))]

    def run(name: str) -> Run:
        if name in registry.SOLVERS and (reason := registry.refusal(name, program)):
            return start(name, note=reason)
        try:
            return start(name, solve_quietly(model, name, tol, time_limit))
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

    return [partial(run, name) for name in names]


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
