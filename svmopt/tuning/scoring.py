"""The scorer that ranks the candidates, and what it is passed."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from sklearn import config_context
from sklearn.metrics import check_scoring

from svmopt._util.arrays import Array
from svmopt.errors import InputError
from svmopt.estimators.arguments import Arguments
from svmopt.estimators.base import BaseSVM
from svmopt.estimators.outliers import OneClassSVM


@dataclass(frozen=True)
class Scorer:
    """A scikit-learn scorer, and the names of the row data that it asks for."""

    function: Any
    row_data: tuple[str, ...]
    is_routed: bool  # whether it asked by set_score_request, and so needs metadata routing

    @classmethod
    def of(cls, scoring: Any, estimator: BaseSVM, names: Iterable[str], has_y: bool) -> Self:
        """From tune's `scoring`. `names` are those of the row data."""
        if isinstance(scoring, list | tuple | set | dict):
            raise InputError("scoring must be one scorer, since it picks the best candidate.")
        if not has_y and not callable(scoring):
            raise InputError(
                "Without y there is nothing to score against. Pass scoring=, a function of the model and X; "
                "or pass y, with +1 for normal rows and -1 for outliers, which is used only for scoring."
            )
        function = check_scoring(estimator, scoring or ("accuracy" if isinstance(estimator, OneClassSVM) else None))
        if scoring is None or isinstance(scoring, str):
            return cls(function, (), False)
        if hasattr(function, "set_score_request"):
            asked = tuple(function.get_metadata_routing().consumes("score", list(names)))
            return cls(function, asked, bool(asked))
        parameters = inspect.signature(function).parameters
        open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return cls(function, tuple(name for name in names if open_ended or name in parameters), False)

    def __call__(self, model: Any, X: Any, y: Array | None, weight: Array | None, row_data: Arguments) -> float:
        given = {name: row_data[name] for name in self.row_data}
        given |= {} if weight is None else {"sample_weight": weight}
        try:
            # tune hands out the weights and the row data itself, whether or not the user's script routes metadata.
            with config_context(enable_metadata_routing=self.is_routed):
                return float(self.function(model, *((X,) if y is None and self._y_is_optional else (X, y)), **given))
        except AttributeError as error:
            if "predict_proba" not in str(error):
                raise
            raise InputError(
                'This scoring needs probabilities. Use one such as "f1_macro", or SVC(probability=True).'
            ) from error

    @property
    def _y_is_optional(self) -> bool:
        try:
            inspect.signature(self.function).bind("model", "X", **dict.fromkeys(self.row_data))
        except TypeError:
            return False
        return True
