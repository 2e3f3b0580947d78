"""One training problem, solved at one C or at one C after another."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from svmopt import formulations
from svmopt.errors import InputError, ModelError, NotSeparableError, SvmoptError
from svmopt.estimators.gram_store import GramStore
from svmopt.kernels import Kernel, Linear
from svmopt.results.result import Result
from svmopt.solving.solve import solve_quietly
from svmopt.symbolic.kernelization import Formulation, kernelize


def takes(formulation: Formulation | None, name: str) -> bool:
    """Whether an estimator can set this argument of the formulation."""
    if formulation is None:
        return True
    if not callable(formulation):
        raise InputError(
            f"formulation must be a function such as svmopt.formulations.soft_margin, not {formulation!r}."
        )
    bound = getattr(formulation, "keywords", {})  # by functools.partial
    if name in bound:
        raise InputError(f"{name} is fixed in the formulation. Pass it beside the formulation instead.")
    if name == "C" and bound.get("lam") is not None:
        return False
    parameters = inspect.signature(formulation).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return name in parameters or (open_ended and name != "kernel")


@dataclass(frozen=True, eq=False)
class Problem:
    """A formulation on its data."""

    X: Any
    y: Any
    regression: bool
    formulation: Formulation | None
    kernel: Kernel
    arguments: Mapping[str, Any]  # the formulation's, other than C and the kernel; None is not passed
    solver: str
    tol: float
    time_limit: float | None
    name: str = ""  # if it is one of several
    one_of_many: bool = False  # whether a solver's start-up cost is shared with many like it

    def solve(self, C: float) -> Result:
        """The result at one C, with no warning if it is not optimal."""
        return self._solved(self.build(C), None)

    def _solved(self, model: Any, start: Result | None) -> Result:
        try:
            return solve_quietly(
                model, self.solver, self.tol, self.time_limit, warm_start=start, one_of_many=self.one_of_many
            )
        except NotSeparableError as error:
            if self.name:
                error.args = (f"In {self.name}: {error}",)
            raise

    def path(self, Cs: Iterable[float], store: GramStore) -> Iterator[Result | SvmoptError]:
        """The result at each C, starting from the one before. A refusal at one C does not end the path."""
        model, start = None, None
        for C in Cs:
            try:
                # A user's formulation may use C in any way, and a hard margin may have other variables.
                if model is None or self.formulation is not None or math.isinf(C):
                    model = self.build(C)
                    store.serve(model)
                else:
                    model.C = C
                if self.solver not in ("auto", "smo") or math.isinf(C):
                    start = None
                start = self._solved(model, start)
                yield start
            except SvmoptError as error:
                yield error

    def build(self, C: float) -> Any:
        """The Pyomo model at one C. Raises InputError if the formulation would ignore an argument."""
        formulation = self.formulation or self._standard(C)
        arguments = {name: value for name, value in self.arguments.items() if value is not None}
        if takes(formulation, "C") or C != 1:  # the default C is no error for a formulation without C
            arguments["C"] = C
        try:
            inspect.signature(formulation).bind_partial(self.X, self.y)
        except TypeError as error:
            raise InputError(
                f"An estimator needs a formulation that takes X and y, not {formulation!r}. "
                "For one without labels, such as one_class, build the model and call svmopt.solve."
            ) from error
        for name in arguments:
            if not takes(formulation, name):
                options = "class_weight and sample_weight" if name == "sample_weight" else name
                raise InputError(
                    f"The formulation takes no {name}, so it would be ignored. Add it to the formulation's "
                    f"arguments, or drop {options}."
                )
        if takes(formulation, "kernel"):
            return formulation(self.X, self.y, kernel=self.kernel, **arguments)
        if isinstance(self.kernel, Linear):
            return formulation(self.X, self.y, **arguments)
        try:
            return kernelize(formulation, self.kernel)(self.X, self.y, **arguments)
        except ModelError as error:
            raise ModelError(f'{error} To solve the formulation as written, pass kernel="linear".') from error

    def _standard(self, C: float) -> Formulation:
        if isinstance(self.kernel, Linear) and math.isfinite(C):
            return formulations.svr if self.regression else formulations.soft_margin
        return formulations.svr_dual if self.regression else formulations.kernel_dual
