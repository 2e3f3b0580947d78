"""A fitted estimator as a saved model."""

from dataclasses import replace
from os import PathLike
from typing import Any

from sklearn.preprocessing import StandardScaler

from svmopt.errors import InputError
from svmopt.io.model_file import save, solves_of
from svmopt.io.saved_model import Preparation, SavedModel, Scaling


def from_estimator(model: Any) -> SavedModel:
    """From a fitted SVC or SVR, alone or in a Pipeline after a StandardScaler."""
    *before, estimator = [step for _, step in getattr(model, "steps", [("", model)])]
    if not hasattr(estimator, "results_") or [type(step) for step in before] not in ([], [StandardScaler]):
        raise InputError("Only a fitted svmopt.SVC or SVR can be saved, alone or after a StandardScaler.")
    names = getattr(model, "feature_names_in_", None)
    predictor = replace(estimator._predictor, feature_names=None if names is None else tuple(names))
    preparation = Preparation(scaling=Scaling.of(before[0]) if before else None)
    return SavedModel(predictor, estimator.scheme_, preparation, solves_of(estimator.results_))


def save_estimator(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted SVC or SVR, alone or in a Pipeline after a StandardScaler."""
    save(from_estimator(model), path)
