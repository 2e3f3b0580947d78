"""Further tables of points, and kernels on any table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

from svmopt._util import inputs
from svmopt._util.arrays import Table
from svmopt.errors import InputError
from svmopt.kernels import Kernel, KernelLike, Precomputed, as_kernel
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import dataset_of
from svmopt.modelling.members import counts_from_zero, factor_sets, members_of
from svmopt.modelling.params import ArrayParam, KernelBlocks


class PointParam(ArrayParam):
    """Further points in the space of X: `m.u = PointParam(m.V, m.J, values=U)`.

    The model's basis functions are applied to them, and `kernelize` treats u[v, j] as it treats x[i, j].

    Parameters
    ----------
    rows : RangeSet
        The points' numbers, from 0.
    columns : RangeSet
        The model's J or, for points in the space of the row data z, its J_z.
    values : array-like or sparse matrix of shape (p, n)
        The points, with the same columns as X. They are copied.
    doc : str, optional
        A description, as for any Pyomo component.

    Attributes
    ----------
    points : array or sparse matrix
        The points before the basis functions.
    space : str
        The name of the table whose space they are in, such as "x".

    Raises
    ------
    InputError
        If the values are not finite numbers, or do not have one row for each member of `rows` and the columns of X.
    """

    def __init__(self, rows: Any, columns: Any, *, values: Any, doc: str | None = None) -> None:
        dataset = dataset_of(columns.model()) if isinstance(columns, pyo.RangeSet) else None
        spaces = {} if dataset is None else {"J": "x"} | {f"J_{name}": name for name in dataset.row_data}
        if dataset is None or columns.name not in spaces:
            raise InputError("PointParam's second set must be the model's J, as in PointParam(m.V, m.J, values=U).")
        space = spaces[columns.name]
        points = features = inputs.checked_table(values, "PointParam's values")
        expected = dataset.n_features if space == "x" else len(columns)
        if points.shape[1] != expected:
            raise InputError(f"PointParam's values have {points.shape[1]} columns, but {space} has {expected}.")
        if space == "x":
            names, own = dataset.feature_names, inputs.feature_names(values)
            if names and own and names != own:
                raise InputError(f"PointParam's columns must be those of X, in their order: {', '.join(names)}.")
            features = inputs.apply_basis(points, dataset.phi)
        if not counts_from_zero(rows) or len(rows) != points.shape[0]:
            raise InputError(f"PointParam's first set must be pyo.RangeSet(0, {points.shape[0] - 1}), for its points.")
        super().__init__(rows, columns, values=features, doc=doc)
        self.points, self.space = points, space


class KernelParam(ArrayParam):
    """The kernel on the rows of a table, K[i, k], computed on demand: `m.K = KernelParam(m.x, RBF())`.

    Parameters
    ----------
    table : ArrayParam
        The points: m.x, a table of row data or a PointParam.
    kernel : Kernel, str, function, or a list of them
        With a list, the param is K[p, i, k].
    other : ArrayParam, optional
        A second table with the same columns. K[i, v] is then the kernel between row i of `table` and row v of this.
    over : Pyomo set, optional
        For a list of kernels, the set of p. It has one member for each.
    doc : str, optional
        A description, as for any Pyomo component.

    Raises
    ------
    InputError
        If a table is not a param of the model with two indices, the tables' columns differ, `over` does not match
        the kernels, or a kernel is not finite and symmetric on the points.
    """

    def __init__(
        self,
        table: Any,
        kernel: KernelLike | Sequence[KernelLike],
        other: Any = None,
        *,
        over: Any = None,
        doc: str | None = None,
    ) -> None:
        other = table if other is None else other
        given: Sequence[Any] = kernel if isinstance(kernel, list | tuple) else [kernel]
        kernels = [as_kernel(one) for one in given]
        if isinstance(kernel, list | tuple) != (over is not None):
            raise InputError("A list of kernels goes with a set, as in KernelParam(m.x, [k1, k2], over=m.P).")
        if over is not None and (getattr(over, "dimen", None) != 1 or len(over) != len(kernels)):
            raise InputError(f"over must be a Pyomo set with one member for each of the {len(kernels)} kernels.")
        points = _points(table)
        offset = 0
        if other is not table:
            if any(isinstance(one, Precomputed) for one in kernels):
                raise InputError("A precomputed kernel has no values for further points. Pass the kernel itself.")
            offset, points = points.shape[0], _stacked(points, _points(other))
        grams = [Gram(one, points) for one in kernels]
        sets = [factor_sets(one.index_set())[0] for one in (table, other)]
        if over is None and not offset:
            super().__init__(*sets, values=grams[0], doc=doc)
        else:
            blocks = KernelBlocks(grams, None if over is None else members_of(over), offset)
            super().__init__(*([] if over is None else [over]), *sets, values=blocks, doc=doc)
        self.left, self.right, self.over, self.offset = table, other, over, offset

    def construct(self, data: Any = None) -> None:
        """Check the kernels on their points. Pyomo calls this when the param is added to a model.

        Parameters
        ----------
        data : None
            Unused.
        """
        if not self._constructed:
            for gram in self.grams:
                gram.check()
        super().construct(data)

    @property
    def grams(self) -> tuple[Gram, ...]:
        """Each kernel's Gram matrix. For two tables it is on both, and the second one's rows start at `offset`."""
        values = self.source.values
        return values.grams if isinstance(values, KernelBlocks) else (values,)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels, in the order of `over`."""
        return tuple(gram.kernel for gram in self.grams)


def _points(table: Any) -> Table:
    values = table.source.values if isinstance(table, ArrayParam) and table.is_constructed() else None
    if values is None or isinstance(values, Gram | KernelBlocks) or values.ndim != 2:
        raise InputError("KernelParam takes a table of the model: m.x, a table of row data or a PointParam.")
    return values  # type: ignore[no-any-return]


def _stacked(top: Table, bottom: Table) -> Table:
    if top.shape[1] != bottom.shape[1]:
        raise InputError(f"KernelParam's tables have {top.shape[1]} and {bottom.shape[1]} columns. They must match.")
    if isinstance(top, np.ndarray) and isinstance(bottom, np.ndarray):
        return np.vstack([top, bottom])
    return sp.csr_array(sp.vstack([sp.csr_array(top), sp.csr_array(bottom)]))
