"""One training problem, solved at one C or at one C after another."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyomo.environ as pyo

from svmopt import formulations
from svmopt._util.inputs import Task
from svmopt.errors import InputError, ModelError, NotSeparableError, SvmoptError
from svmopt.estimators.arguments import bound_arguments, signature_of, takes
from svmopt.estimators.gram_store import GramStore
from svmopt.kernels import Kernel, Linear
from svmopt.kernels.gram import Gram
from svmopt.modelling.params import ArrayParam, KernelBlocks
from svmopt.program.program import Solution
from svmopt.results.result import Result
from svmopt.solving.solve import solve_quietly
from svmopt.symbolic.kernelization import Formulation, kernelize


@dataclass(frozen=True, eq=False)
class Problem:
    """A formulation on its data. Wherever C is None, the estimator has none."""

    X: Any
    y: Any
    task: Task
    formulation: Formulation | None
    kernel: Kernel | Mapping[str, Any]  # a mapping gives each table its own, as for kernelize
    arguments: Mapping[str, Any]  # the formulation's, other than C and the kernel; None is not passed
    settings: Mapping[str, Any]  # those of solve
    name: str = ""  # if it is one of several
    one_of_many: bool = False  # whether a solver's start-up cost is shared with many like it
    default_kernel: bool = False  # whether the user left the kernel alone, so that the formulation's own may serve

    def solve(self, C: float | None, start: Solution | None = None) -> Result:
        """The result at one C, with no warning if it is not optimal."""
        return self._solved(self.build(C), start)

    def _solved(self, model: Any, start: Result | Solution | None) -> Result:
        try:
            return solve_quietly(model, warm_start=start, one_of_many=self.one_of_many, **self.settings)
        except NotSeparableError as error:
            if self.name:
                error.args = (f"In {self.name}: {error}",)
            raise

    def path(self, Cs: Iterable[float | None], store: GramStore | None) -> Iterator[Result | SvmoptError]:
        """The result at each C, starting from the one before. A refusal at one C does not end the path."""
        model, start = None, None
        for C in Cs:
            try:
                # A user's formulation may use C in any way, and a hard margin may have other variables.
                if model is None or self.formulation is not None or math.inf == C:
                    model = self.build(C)
                    if store is not None:
                        store.serve(model)
                else:
                    model.C = C
                if self.settings["solver"] not in ("auto", "smo") or math.inf == C:
                    start = None
                start = self._solved(model, start)
                yield start
            except SvmoptError as error:
                yield error

    def build(self, C: float | None) -> Any:
        """The Pyomo model at one C. Raises InputError if the formulation would ignore an argument."""
        formulation = self.formulation or self._standard(C)
        if isinstance(self.kernel, Linear) or takes(formulation, "kernel"):
            return self.as_written(C)
        try:
            return self._called(kernelize(formulation, self.kernel), C)
        except ModelError as error:
            if self.default_kernel and has_kernel(model := self.as_written(C)):
                return model
            raise ModelError(f'{error} To solve the formulation as written, pass kernel="linear".') from error

    def as_written(self, C: float | None) -> Any:
        """The model before any kernelize."""
        return self._called(self.formulation or self._standard(C), C)

    def _called(self, formulation: Formulation, C: float | None) -> Any:
        data = (self.X,) if self.task == "one_class" else (self.X, self.y)
        arguments = {name: value for name, value in self.arguments.items() if value is not None}
        if C is not None and (takes(formulation, "C") or C != 1):  # the default C is no error if there is no C
            arguments["C"] = C
        for name in arguments:
            if not takes(formulation, name):
                options = "class_weight and sample_weight" if name == "sample_weight" else name
                raise InputError(
                    f"The formulation takes no {name}, so it would be ignored. Add it to the formulation's "
                    f"arguments, or drop {options}."
                )
        if takes(formulation, "kernel"):
            arguments["kernel"] = self.kernel
        _check_call(formulation, data, arguments)
        return formulation(*data, **arguments)

    def _standard(self, C: float | None) -> Formulation:
        if isinstance(self.kernel, Linear) and math.inf != C:
            return formulations.svr if self.task == "regression" else formulations.soft_margin
        return formulations.svr_dual if self.task == "regression" else formulations.kernel_dual


def _check_call(formulation: Formulation, data: tuple[Any, ...], arguments: Mapping[str, Any]) -> None:
    """Refuse a formulation that takes other data, or that lacks an argument."""
    signature = signature_of(formulation)
    try:
        given = signature.bind_partial(*data, **arguments).arguments.keys() | bound_arguments(formulation).keys()
    except TypeError as error:
        raise InputError(
            f"This estimator needs a formulation that takes {' and '.join('Xy'[: len(data)])}, not {formulation!r}. "
            "For one without labels, such as one_class, use svmopt.OneClassSVM."
        ) from error
    for name, parameter in signature.parameters.items():
        optional = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name in given or optional or parameter.default is not parameter.empty:
            continue
        if name == "y":
            raise InputError("The formulation takes y, which OneClassSVM does not pass. Use SVC or SVR.")
        raise InputError(
            f"The formulation needs {name}. If it has a value for each row, pass fit(X, y, {name}=...), or to tune, "
            f'row_data={{"{name}": ...}}. Otherwise bind it: partial(formulation, {name}=...).'
        )


def has_kernel(model: Any) -> bool:
    """Whether the model already has a kernel among its params."""
    params = (param for param in model.component_objects(pyo.Param) if isinstance(param, ArrayParam))
    return any(isinstance(param.source.values, Gram | KernelBlocks) for param in params)
