"""A Predictor as plain dicts and arrays, for pickles, and back."""

from typing import Any

from svmopt._util.pickling import State, fields_of
from svmopt.kernels import Function, Kernel, KernelLike, as_kernel
from svmopt.results.decision.plain import from_plain, to_plain
from svmopt.results.prediction import Predictor, expansion_plus


def as_given(kernel: Kernel | None) -> KernelLike | None:
    """A user's function without the internal class that wraps it."""
    return kernel.function if isinstance(kernel, Function) else kernel


def _pickled(name: str, value: Any) -> Any:
    return as_given(value) if name == "kernel" else value


def _unpickled(name: str, value: Any) -> Any:
    return as_kernel(value) if name == "kernel" else value


def predictor_state(predictor: Predictor) -> State:
    """The predictor as a dict that shares its arrays."""
    return fields_of(predictor, Predictor) | {"function": to_plain(predictor.function, _pickled)}


def restored_predictor(state: State) -> Predictor:
    """The inverse of `predictor_state`. It also takes the fields of release 0.1.0, which had w or a kernel."""
    if "function" in state:
        fields: State = state | {"function": from_plain(state["function"], _unpickled)}
        return Predictor(**fields)
    if state["w"] is not None:
        function, outputs = expansion_plus(state["w"].T, state["b"])
    else:
        kernel = as_kernel(state["kernel"])
        function, outputs = expansion_plus(state["coefficients"], state["b"], kernel, state["support_vectors"])
    basics = {name: state[name] for name in ("task", "labels", "feature_names", "n_features", "phi")}
    return Predictor(**basics, function=function, outputs=outputs)
