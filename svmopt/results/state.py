"""A Predictor and a Fit as plain dicts, for pickles, and back."""

from svmopt._util.pickling import State, fields_of
from svmopt.kernels import Function, Kernel, KernelLike, as_kernel
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import Dataset
from svmopt.results.prediction import Predictor
from svmopt.results.reading import Fit, Samples


def _as_given(kernel: Kernel | None) -> KernelLike | None:
    """A user's function without the internal class that wraps it."""
    return kernel.function if isinstance(kernel, Function) else kernel


def predictor_state(predictor: Predictor) -> State:
    """The predictor as a dict that shares its arrays."""
    return fields_of(predictor, Predictor) | {"kernel": _as_given(predictor.kernel)}


def restored_predictor(state: State) -> Predictor:
    """The inverse of `predictor_state`."""
    fields = dict(state)
    fields["kernel"] = None if state["kernel"] is None else as_kernel(state["kernel"])
    return Predictor(**fields)


def fit_state(fit: Fit) -> State:
    """The fit as nested dicts that share its arrays. Of the Gram matrix, only the kernel is kept."""
    dataset = fields_of(fit.dataset)
    gram = dataset.pop("gram")
    return fields_of(fit) | {
        "dataset": dataset,
        "kernel": None if gram is None else _as_given(gram.kernel),
        "predictor": predictor_state(fit.predictor),
        "rows": None if fit.rows is None else fit.rows._asdict(),
    }


def restored_fit(state: State) -> Fit:
    """The inverse of `fit_state`."""
    fields = dict(state)
    kernel = fields.pop("kernel")
    gram = None if kernel is None else Gram(as_kernel(kernel), state["dataset"]["X"])
    fields["dataset"] = Dataset(**state["dataset"], gram=gram)
    fields["predictor"] = restored_predictor(state["predictor"])
    fields["rows"] = None if state["rows"] is None else Samples(**state["rows"])
    return Fit(**fields)
