"""Reduce a dual, or the primal behind it, to the box dual that decomposition methods solve:

    min  1/2 v'Kv + sum_t (cost_t u_t + 1/2 ridge_t u_t^2),   v[point] = sum of the u_t at that point
    s.t. lower <= u <= upper,   and the u_t of each group add up to that group's total

Classification, regression, one-class and the nu forms are all of this shape.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Table, dense, rescaled, scale_rows
from svmopt.kernels import Linear
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import Matrix, is_diagonal, selection
from svmopt.program.program import KernelTerm, Program, Solution, cached_on_program
from svmopt.program.slacks import find_slacks, with_least_slacks
from svmopt.reductions.chain import Chain, NotReducible, Reduction
from svmopt.reductions.duality import dual_of

_MOST_EQUALITIES = 2  # the intercept's, and a nu form's
_PATTERN_DIGITS = 13  # coefficients that agree to this many decimals differ only by rounding


class BoxDual(NamedTuple):
    """The box dual by the names in its formula. Each array but `totals` has one entry per variable."""

    gram: Gram
    points: Array
    cost: Array
    ridge: Array
    lower: Array
    upper: Array
    groups: Array
    totals: Array

    @staticmethod
    def of(program: Program) -> "BoxDual":
        """From the program that `box_dual_chain` ends in."""
        assert program.kernel is not None
        points = program.kernel.P.tocsc().indices.astype(int)
        arrays = (program.cost, program.curvature, program.lower, program.upper)
        return BoxDual(program.kernel.gram, points, *arrays, program.A.panel.argmax(axis=0), program.row_lower)


@cached_on_program
def box_dual_chain(program: Program) -> Chain:
    """The reductions from the program to its box dual. Raises NotReducible."""
    if program.cones or program.integer.any():
        raise NotReducible("it takes neither cones nor integer variables")
    if not is_diagonal(program.Q) or (program.curvature < 0).any():
        raise NotReducible("the objective couples variables other than through the kernel K")
    return Chain(program, (EliminateWeights, Dualize, GroupVariables))


def _check_count(equalities: int, others: int) -> None:
    if others or not 1 <= equalities <= _MOST_EQUALITIES:
        raise NotReducible(
            f"it needs a dual with bounds and one or two equalities; this one has {equalities} and "
            f"{others} other constraints"
        )


def _kernel_dual(term: KernelTerm, cost: Array, ridge: Array, bounds: Array, E: Array, rhs: Array) -> Program:
    """min term + cost.x + 1/2 ridge.x^2  s.t.  E x = rhs,  bounds[0] <= x <= bounds[1]"""
    size = len(cost)
    A = Matrix(sp.csr_array(E.shape), E, np.arange(size))
    Q = sp.csr_array((ridge, np.arange(size), np.arange(size + 1)), shape=(size, size))
    return Program(Q, cost, 0.0, A, rhs, rhs, bounds[0], bounds[1], np.zeros(size, dtype=bool), term)


def _linear_term(features: Table, scales: Array) -> KernelTerm:
    """1/2 |scales * (features' x)|^2, where `features` has a row for each variable."""
    features = features * scales if isinstance(features, np.ndarray) else rescaled(features, None, scales)
    size = features.shape[0]
    return KernelTerm(Gram(Linear(), features), selection(np.arange(size), size), 1.0)


class EliminateWeights(Reduction):
    """In a linear dual, substitute the weights w = B x, which one equality each defines, into their square."""

    def accepts(self) -> bool:
        program = self.source
        is_weight = (program.curvature > 0) & program.free & (program.cost == 0) & (program.A.column_counts == 1)
        self.weights, self.rest = np.flatnonzero(is_weight), np.flatnonzero(~is_weight)
        if program.kernel or not is_weight.any() or program.rows - len(self.weights) > _MOST_EQUALITIES:
            return False
        entries = sp.csc_array(program.A.take(self.weights))
        self.defining, self.coefficients = entries.indices, entries.data
        one_row_each = len(np.unique(self.defining)) == len(self.weights)
        only_equalities = (program.row_lower == program.row_upper).all()
        homogeneous = not program.row_lower[self.defining].any()
        return bool(one_row_each and only_equalities and homogeneous and not program.free[self.rest].all())

    def apply(self) -> Program:
        program, rest = self.source, self.rest
        self.kept = np.setdiff1d(np.arange(program.rows), self.defining)
        table = program.A.take(rest)
        self.B = scale_rows(-1 / self.coefficients, table[self.defining])
        term = _linear_term(
            self.B.T if isinstance(self.B, np.ndarray) else self.B.T.tocsr(), np.sqrt(program.curvature[self.weights])
        )
        bounds = np.array([program.lower[rest], program.upper[rest]])
        E, rhs = dense(table[self.kept]), program.row_lower[self.kept]
        return _kernel_dual(term, program.cost[rest], program.curvature[rest], bounds, E, rhs)

    def invert(self, solution: Solution) -> Solution:
        x, y = np.zeros(self.source.size), np.zeros(self.source.rows)
        x[self.rest], x[self.weights] = solution.x, self.B @ solution.x
        y[self.kept] = solution.y
        y[self.defining] = self.source.curvature[self.weights] * x[self.weights] / self.coefficients
        return replace(solution, x=x, y=y)

    def carry(self, solution: Solution) -> Solution:
        return Solution(solution.x[self.rest], solution.y[self.kept])


class Dualize(Reduction):
    """Take the dual of a primal whose variables are weights, intercepts and slacks."""

    def accepts(self) -> bool:
        return self.source.kernel is None or self.source.is_representer

    def apply(self) -> Program:
        program = self.source
        dual = self.dual = dual_of(program)
        counts = dual.A.column_counts[dual.linear]
        self.is_intercept = counts > 1
        signs = dual.directions[self.is_intercept]
        _check_count(int((signs == 0).sum()), int((signs != 0).sum()))
        slacks = dual.linear[counts == 1]
        if not np.isin(slacks, find_slacks(program).columns).all() or dual.cost[dual.squared].any():
            raise NotReducible("it needs the primal's variables to be weights, intercepts and plain slacks")

        # A slack with a linear cost bounds its row's multiplier.
        bounds = np.array([np.where(dual.equality, -np.inf, 0.0), np.full(len(dual.h), np.inf)])
        entries = sp.coo_array(dual.G(slacks))
        limit = dual.cost[slacks][entries.col] / entries.data
        side = dual.directions[counts == 1][entries.col] * entries.data
        np.maximum.at(bounds[0], entries.row[side <= 0], limit[side <= 0])
        np.minimum.at(bounds[1], entries.row[side >= 0], limit[side >= 0])

        # A slack with a squared cost adds to the diagonal.
        in_one_row = dual.A.column_counts[dual.squared] <= 1
        squared = sp.csr_array(dual.G(dual.squared[in_one_row]))
        if (np.diff(squared.tocsc().indptr) > 1).any():
            raise NotReducible("a squared slack stands in a row with two bounds")
        ridge = squared.power(2) @ (1 / program.curvature[dual.squared[in_one_row]])

        intercepts = dual.linear[self.is_intercept]
        term = self._kernel_term(dual.squared[~in_one_row])
        return _kernel_dual(term, -dual.h, ridge, bounds, dense(dual.G(intercepts)).T, dual.cost[intercepts])

    def _kernel_term(self, weights: Array) -> KernelTerm:
        term = self.source.kernel
        if term is None or term.R is None:
            return _linear_term(self.dual.G(weights), self.source.curvature[weights] ** -0.5)
        if len(weights):
            raise NotReducible("it takes a kernel or explicit weights, not both")
        return KernelTerm(term.gram, sp.csr_array(term.R.T @ self.dual.to_rows), 1 / term.weight)

    def invert(self, solution: Solution) -> Solution:
        linear_values = np.zeros(len(self.dual.linear))
        linear_values[self.is_intercept] = -solution.y
        primal = self.dual.primal(solution.x, linear_values)
        return replace(solution, x=with_least_slacks(self.source, primal.x), y=primal.y)

    def carry(self, solution: Solution) -> Solution:
        return Solution(self.dual.to_rows.T @ solution.y, -solution.x[self.dual.linear[self.is_intercept]])


class GroupVariables(Reduction):
    """Rescale a kernel dual's variables, u = scale * x, so that each equality is a plain sum over a group."""

    def accepts(self) -> bool:
        return self.source.kernel is not None

    def apply(self) -> Program:
        program, term = self.source, self.source.kernel
        assert term is not None
        equal = program.row_lower == program.row_upper
        _check_count(int(equal.sum()), int((~equal).sum()))
        E = dense(program.A.take(np.arange(program.size)))
        self.weight = term.weight
        gram, points = self._from_features(term, E) if term.gram.is_linear else self._from_kernel(term)

        # Variables with the same column of coefficients form a group.
        patterns, first, groups = np.unique(
            np.round(E / self.scale, _PATTERN_DIGITS), axis=1, return_index=True, return_inverse=True
        )
        if patterns.shape[1] != program.rows or np.linalg.matrix_rank(patterns) < program.rows:
            raise NotReducible("its equalities do not split the variables into groups with fixed sums")
        self.patterns = (E / self.scale)[:, first]
        return _kernel_dual(
            KernelTerm(gram, sp.csr_array(selection(points, gram.size).T), 1.0),
            cost=program.cost / (term.weight * self.scale),
            ridge=program.curvature / (term.weight * self.scale**2),
            bounds=np.sort([self.scale * program.lower, self.scale * program.upper], axis=0),
            E=(groups.ravel() == np.arange(program.rows)[:, None]).astype(float),
            rhs=np.linalg.solve(self.patterns, program.row_lower),
        )

    def _from_kernel(self, term: KernelTerm) -> tuple[Gram, Array]:
        P = sp.csc_array(term.P)
        if (np.diff(P.indptr) != 1).any():
            raise NotReducible("some variables are outside the kernel term")
        self.scale, self.offsets = P.data, np.zeros(len(P.data))
        return term.gram, P.indices.astype(int)

    def _from_features(self, term: KernelTerm, E: Array) -> tuple[Gram, Array]:
        self.scale = E[0]
        if not self.scale.all():
            raise NotReducible("an equality leaves some variables out")
        X = scale_rows(1 / self.scale, term.gram.X)
        # Where the variables add up to 0, moving the origin changes nothing and keeps offsets out of K.
        can_centre = isinstance(X, np.ndarray) and self.source.row_lower[0] == 0
        centre = X.mean(axis=0) if can_centre else np.zeros(X.shape[1])
        self.offsets = X @ centre - centre @ centre
        X = np.ascontiguousarray(X - centre) if isinstance(X, np.ndarray) else sp.csr_array(X)
        return Gram(Linear(), X), np.arange(len(self.scale))

    def invert(self, solution: Solution) -> Solution:
        u, x = solution.x, solution.x / self.scale
        for bound in (self.source.upper, self.source.lower):
            x = np.where(u == self.scale * bound, bound, x)  # the division must not round a variable off its bound
        y = np.linalg.solve(self.patterns.T, self.weight * solution.y)
        y[0] += self.offsets @ u
        return replace(solution, x=x, y=y)

    def carry(self, solution: Solution) -> Solution:
        return Solution(self.scale * solution.x, self.patterns.T @ solution.y / self.weight)
