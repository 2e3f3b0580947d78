"""What `svmopt.tune` returns."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from svmopt import _legacy
from svmopt._util.arrays import Array
from svmopt._util.pickling import CopiedByAttribute, State, fields_of, read_state, versioned
from svmopt.estimators.saving import save
from svmopt.tuning.grids import Params

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(CopiedByAttribute):
    """What `svmopt.tune` returns: every candidate's score, and the best one, fitted.

    Attributes
    ----------
    table : DataFrame
        One line per candidate: its settings, mean_score, std_score, rank, status, seconds, and each fold's score as
        split0_score and so on. With several scorers these are the first's, and each has the same under its own name.
    best_params : dict
        The settings of the best candidate.
    best_score : float
        Its mean score over the folds.
    test_score : float or None
        Its score on the test rows. None if no rows were held out.
    test_rows : ndarray of shape (n_test_rows,)
        The numbers of the held-out rows.
    model : estimator or Pipeline
        The best candidate, after any earlier steps, fitted on every row but the test rows.
    test_scores : dict
        Each scorer's score on the test rows, by name. Empty if no rows were held out.
    """

    __module__ = "svmopt"  # the path that pickles name

    table: pd.DataFrame
    best_params: Params
    best_score: float
    test_score: float | None
    test_rows: Array
    model: Any
    test_scores: dict[str, float] = field(default_factory=dict)
    _reuse: str = field(default="", repr=False)  # for svmopt.explain

    def heatmap(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the mean score over C and gamma, at the best kernel that has a gamma and its best other settings.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib Axes
        """
        from svmopt.display.figures.diagnostics import heatmap

        return heatmap(self.table, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model with its scaling. `svmopt.load` reads it back.

        Parameters
        ----------
        path : str or path-like
            The file to write or replace.

        Raises
        ------
        InputError
            If the labels are not text, numbers or booleans.
        """
        save(self.model, path)

    def __getstate__(self) -> State:
        # A pickled DataFrame would tie the file to one version of pandas.
        return versioned(fields_of(self) | {"table": self.table.to_dict("split")})

    def __setstate__(self, state: State) -> None:
        state = read_state(state, _legacy.tuning_state)
        state.setdefault("test_scores", {} if state["test_score"] is None else {"score": state["test_score"]})
        vars(self).update(state, table=pd.DataFrame(**state["table"]))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.best_params.items())
        lines = [
            f"best        {settings}",
            f"cv score    {self.best_score:.4g}, the best of {len(self.table)} candidates",
        ]
        if self.test_score is not None:
            lines.append(f"test score  {self.test_score:.4g} on {len(self.test_rows):,} held-out rows")
        return "\n".join(lines)
