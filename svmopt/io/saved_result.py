"""A Result as a saved model. This stands apart so that loading a model does not import Pyomo."""

from os import PathLike

from svmopt.io.libsvm_model import write_libsvm
from svmopt.io.model_file import save
from svmopt.io.saved_model import Preparation, SavedModel, solves_of
from svmopt.results.result import Result, fit_of


def from_result(result: Result) -> SavedModel:
    """A result as a model to save."""
    return SavedModel(fit_of(result).predictor, "single", Preparation(), solves_of([result]))


def save_result(result: Result, path: str | PathLike[str]) -> None:
    """The work of Result.save."""
    save(from_result(result), path)


def result_to_libsvm(result: Result, path: str | PathLike[str]) -> None:
    """The work of Result.to_libsvm."""
    write_libsvm(from_result(result), path)
