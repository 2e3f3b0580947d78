"""Plots in the data's own space: the boundary for two features, the tube for one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from svmopt._util.arrays import Array, dense, largest
from svmopt._util.inputs import checked_table
from svmopt.display import plot_helpers as helpers
from svmopt.display.plot_helpers import BLUE, COLOURS, GREY, MANY_POINTS, MARKERS, VERMILION
from svmopt.errors import InputError
from svmopt.results.result import Result, fit_of

_GRID = 250  # points along each axis at which the decision function is evaluated
_SAME_SCORES = 1e-6  # the relative difference within which X reproduces the training scores
_RINGS = {"on": "o", "inside": "s", "misclassified": "D"}


def _points(plot: str, result: Result, X: Any, features: int) -> Array:
    """The training rows as the user gave them."""
    dataset = fit_of(result).dataset
    if dataset.gram is not None and dataset.gram.is_precomputed:
        raise InputError(f"{plot} has no points to draw for a precomputed kernel. Use svmopt.plots.kkt.")
    if dataset.n_features != features:
        raise InputError(
            f"{plot} draws data with {features} feature{'s' if features > 1 else ''}, and this has "
            f"{dataset.n_features}. Use svmopt.plots.kkt, which works in any dimension."
        )
    if X is None:
        if dataset.phi is not None:
            raise InputError(f"With basis functions the result holds only phi(X). Call {plot}(result, X=X).")
        return dense(dataset.X)
    scores, known = result.decision_function(X), fit_of(result).scores
    if scores.shape != known.shape or largest(scores - known) > _SAME_SCORES * largest(known):
        raise InputError("X must be the rows that the model was built from, in the same order.")
    return dense(checked_table(X))


def _spans(points: Array) -> Array:
    """The low and high end of the picture along each feature."""
    padding = 0.08 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    return np.column_stack([points.min(axis=0) - padding, points.max(axis=0) + padding])


def _contour(ax: Axes, grid: Array, values: Array, level: float, style: str) -> Array:
    """Draws where `values` equals `level`, and returns points along that line."""
    if not values.min() < level < values.max():
        return np.zeros((0, 2))
    width = 1.6 if style == "-" else 0.9
    lines = ax.contour(*grid, values, [level], colors="black", linestyles=style, linewidths=width)
    return np.vstack(lines.allsegs[0])


def _slack_segments(result: Result, points: Array, edges: dict[int, Array], level: float, units: Array) -> list[Array]:
    """A segment from each row with a slack to the nearest point of its own class's margin.

    `edges` holds points along the margin of each side, +1 or -1. Distance is measured with each feature
    divided by its entry of `units`, so that it is the distance seen in the picture.
    """
    dataset, segments = fit_of(result).dataset, []
    for side, edge in edges.items():
        rows = np.flatnonzero((result.slacks > 0) & (dataset.y == side))
        if result.w is not None and dataset.phi is None and result.w.any():
            direction = result.w * units**2
            steps = (side * level - fit_of(result).scores[rows]) / (result.w @ direction)
            ends = points[rows] + steps[:, None] * direction
        elif len(edge):
            ends = edge[KDTree(edge / units).query(points[rows] / units)[1]]
        else:
            continue
        segments += list(np.stack([points[rows], ends], axis=1))
    return segments


def _dots(ax: Axes, points: Array, **style: Any) -> Any:
    return ax.scatter(*points.T, rasterized=len(points) > MANY_POINTS, zorder=3, **style)


def _ring(ax: Axes, points: Array, marker: str, name: str) -> Any:
    size = 65 if marker == "D" else 90
    return _dots(ax, points, s=size, marker=marker, facecolors="none", edgecolors="black", linewidths=0.8, label=name)


def _slacks(ax: Axes, segments: Any) -> Any:
    return ax.add_collection(LineCollection(segments, colors=VERMILION, linewidths=1, label="slack"), autolim=False)


def boundary(result: Result, ax: Axes | None = None, *, X: Any = None) -> Axes:
    """Draw a classifier on two features: its boundary and margins, support vectors by role, and slacks.

    Parameters
    ----------
    result : Result
        From svmopt.solve.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    X : array-like of shape (n_rows, 2), optional
        The training rows, needed only if the model has basis functions.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        For a regression, a precomputed kernel or another number of features, or if X is needed and is not
        the training rows.
    """
    dataset = helpers.dataset_for("boundary", result)
    if dataset.task == "regression":
        raise InputError("A regression has no boundary. Use svmopt.plots.tube or svmopt.plots.kkt.")
    points, roles = _points("boundary", result, X, 2), result.roles
    ax, spans = helpers.axes(ax, (6.4, 5.4)), _spans(points)
    units = np.ptp(spans, axis=1)
    if units.max() < 3 * units.min():
        ax.set_aspect("equal")  # so that right angles look right
        units = np.ones(2)
    grid = np.array(np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in spans)))
    scores = result.decision_function(grid.reshape(2, -1).T)
    # A class's lead is its score less the best other score, so it is positive where that class is predicted.
    if scores.ndim == 2:
        numbers = dataset.y
        second, best = np.sort(scores, axis=1)[:, -2:].T
        leads = [(own - np.where(own == best, second, best)).reshape(_GRID, _GRID) for own in scores.T]
    elif dataset.labels is None:
        numbers, leads = np.zeros(len(points)), [scores.reshape(_GRID, _GRID)]
    else:
        numbers, leads = dataset.y > 0, [sign * scores.reshape(_GRID, _GRID) for sign in (-1, 1)]
    level = helpers.margin_level(result)
    handles, edges = [], []
    for number, lead in enumerate(leads):
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        if lead.max() > 0:
            ax.contourf(*grid, lead, [0, lead.max()], colors=[colour], alpha=0.1)
        edges.append(_contour(ax, grid, lead, 0, "-"))
        if level is not None and dataset.labels is not None:
            edges[-1] = _contour(ax, grid, lead, level, "--")
        name = "rows" if dataset.labels is None else f"class {dataset.labels[number]}"
        handles.append(_dots(ax, points[numbers == number], s=20, color=colour, marker=marker, label=name))
    if level is not None and dataset.labels is not None and any(map(len, edges)):
        handles.insert(0, Line2D([], [], color="black", lw=0.9, ls="--", label="margin"))
    if any(lead.min() < 0 < lead.max() for lead in leads):
        handles.insert(0, Line2D([], [], color="black", lw=1.6, label="boundary"))
    for role, name in list(helpers.role_names(dataset).items())[1:]:
        if (rows := (roles == role) & (result.alpha != 0)).any():
            handles.append(_ring(ax, points[rows], _RINGS[role], name))
    if level is not None and scores.ndim == 1:
        edge_of_side = dict(zip((1, -1), reversed(edges), strict=False))
        if segments := _slack_segments(result, points, edge_of_side, level, units):
            handles.append(_slacks(ax, segments))
    ax.set(xlim=spans[0], ylim=spans[1])
    helpers.label(ax, *(dataset.feature_names or ("feature 0", "feature 1")))
    helpers.legend(ax, handles)
    return ax


def tube(result: Result, ax: Axes | None = None, *, X: Any = None) -> Axes:
    """Draw a regression on one feature: f(x), the tube round it, support vectors and slacks.

    Parameters
    ----------
    result : Result
        From svmopt.solve.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    X : array-like of shape (n_rows, 1), optional
        The training rows, needed only if the model has basis functions.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        For another task, a precomputed kernel or more than one feature, or if X is needed and is not the
        training rows.
    """
    dataset = helpers.dataset_for("tube", result)
    if dataset.task != "regression":
        raise InputError("Only a regression has a tube. Use svmopt.plots.boundary or svmopt.plots.kkt.")
    x = _points("tube", result, X, 1)
    points, epsilon = np.column_stack([x, dataset.y]), helpers.half_width(result)
    ax, grid = helpers.axes(ax), np.linspace(x.min(), x.max(), 2 * _GRID)
    f = result.predict(grid[:, None])
    ax.plot(grid, f, color="black", lw=1.6, label="f(x)")
    ax.fill_between(grid, f - epsilon, f + epsilon, color=BLUE, alpha=0.15, lw=0, label=f"tube, ε = {epsilon:.3g}")
    support = result.alpha != 0
    _dots(ax, points[~support], s=14, color=GREY, label="not a support vector")
    for role, marker in (("on", "o"), ("outside", "s")):
        if (rows := support & (result.roles == role)).any():
            _dots(ax, points[rows], s=14, color=BLUE)
            _ring(ax, points[rows], marker, helpers.role_names(dataset)[role])
    if (rows := result.slacks > 0).any():
        ends = points - np.outer(np.sign(dataset.y - fit_of(result).scores) * result.slacks, [0, 1])
        _slacks(ax, np.stack([points[rows], ends[rows]], axis=1))
    helpers.label(ax, (dataset.feature_names or ("x",))[0], "y")
    helpers.legend(ax)
    return ax
