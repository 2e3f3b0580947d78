"""The picture of a tuning table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from svmopt.display.plot_helpers import axes
from svmopt.errors import InputError

_MOST_LABELLED = 8  # cells along a side; more leave no room for numbers


def draw(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the mean score over C and gamma, at the best of the other settings, and frame the best cell."""
    candidates = table.dropna(subset=["C", "gamma"])
    if candidates["mean_score"].isna().all():
        raise InputError('No scored candidate has both C and gamma. Tune with kernel="rbf" to draw them.')
    best = candidates.loc[candidates["mean_score"].idxmax()]
    settings = candidates.columns[: candidates.columns.get_loc("mean_score")]
    fixed = [name for name in settings if name not in ("C", "gamma")]
    texts = candidates[fixed].map(repr)  # a setting may be a list, which == would take apart
    candidates = candidates[(texts == texts.loc[best.name]).all(axis=1)]
    rows, Cs = pd.factorize(candidates["C"])
    columns, gammas = pd.factorize(candidates["gamma"])
    scores = np.full((len(Cs), len(gammas)), np.nan)
    scores[rows, columns] = candidates["mean_score"]

    ax = axes(None, None) if ax is None else ax
    image = ax.imshow(scores, origin="lower", aspect="auto", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label="mean validation score")
    ax.set_xticks(range(len(gammas)), map(_text, gammas), rotation=45 if len(gammas) > _MOST_LABELLED else 0)
    ax.set_yticks(range(len(Cs)), map(_text, Cs))
    ax.set(xlabel="gamma", ylabel="C", title=", ".join(f"{name} {_text(best[name])}" for name in fixed))
    if max(scores.shape) <= _MOST_LABELLED:
        shades = np.asarray(image.norm(scores))
        for (row, column), score in np.ndenumerate(scores):
            colour = "white" if shades[row, column] < 0.45 else "black"  # viridis is dark below this
            label = "failed" if np.isnan(score) else f"{score:.3g}"
            ax.text(column, row, label, ha="center", va="center", color=colour, fontsize="small")
    corner = (gammas.get_loc(best["gamma"]) - 0.5, Cs.get_loc(best["C"]) - 0.5)
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="black", linewidth=2.5, clip_on=False))
    return ax


def _text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:g}" if value >= 1000 else f"{value:.3g}"
