"""The residuals again in more precise arithmetic, for a gap that float64's rounding keeps open."""

from functools import cached_property

import numpy as np

from svmopt._util.arrays import EPS, Array
from svmopt.program.entries import Entries
from svmopt.program.kernel_error import WIDE_EPS, Wide, wide_product
from svmopt.program.program import Program, Solution
from svmopt.program.rounding import Enclosed, Products, accurate_product, accurate_sums, gamma
from svmopt.proof.residuals import Residuals


def _accurate(size: int, products: list[tuple[Entries, Array]], addends: list[Array | Enclosed | None]) -> Enclosed:
    """The sum of the matrix-vector products and the addends."""
    terms: list[Products] = []
    error, everything = np.zeros(size), np.arange(size)
    for matrix, vector in products:
        terms.append((matrix.row, matrix.data, vector[matrix.col]))
        if matrix.block.size:
            part = accurate_product(matrix.block, vector[matrix.block_columns])
            terms += part.products(matrix.block_rows)
            error[matrix.block_rows] += part.error
    for addend in addends:
        if isinstance(addend, Enclosed):
            terms += addend.products(everything)
            error += addend.error
        elif addend is not None:
            terms.append((everything, addend, 1.0))
    total = accurate_sums(terms, size)
    return total._replace(error=total.error + error)


class PreciseResiduals(Residuals):
    """Sums of the program's own coefficients carry about 30 digits. Products with K stay in float64."""

    def _activity(self) -> Enclosed:
        return _accurate(self.program.rows, [(self.parts.A, self.x)], [self.kernel_terms[1]])

    def _gradient(self) -> Enclosed:
        return _accurate(self.program.size, [(self.parts.Q, self.x)], [self.program.cost, self.kernel_terms[0]])

    def _reduced_costs(self) -> Enclosed:
        cones = self.cones
        prices = [(self.parts.A.T, -self.y)] + ([(cones.G.T, -self.z)] if cones else [])
        return _accurate(self.program.size, prices, [self.gradient])

    @cached_property
    def cone_points(self) -> Enclosed:
        cones = self.cones
        assert cones is not None
        return _accurate(len(cones.h), [(cones.G, self.x)], [cones.h])

    def _objective(self) -> tuple[float, float]:
        program, half, one = self.program, 0.5 * self.x, np.zeros(self.program.size, dtype=int)
        constant = (np.zeros(1, dtype=int), np.array([program.constant]), 1.0)
        total = accurate_sums([*self.gradient.products(one, half), (one, program.cost, half), constant], 1)
        return float(total.value[0]), float(total.radius[0] + np.abs(half) @ self.gradient.error)


class WideResiduals(PreciseResiduals):
    """The kernel's entries and their products are computed again too, in long double."""

    def __init__(self, program: Program, solution: Solution, deadline: float) -> None:
        super().__init__(program, solution)
        self.deadline = deadline

    @cached_property
    def kernel_terms(self) -> tuple[Enclosed | None, Enclosed | None]:
        term, P, R = self.program.kernel, self.parts.P, self.parts.R
        assert term is not None and P is not None
        scores, error = wide_product(term.gram, term.P.astype(Wide) @ self.x.astype(Wide), self.deadline)

        def mapped(values: Array, matrix: Entries, factor: float) -> Enclosed:
            roundings = gamma(P.counts.max() + matrix.counts.max(initial=0), WIDE_EPS) + self.kernel_radius
            value = values.astype(float)
            tail = (values - value).astype(float)
            return Enclosed(
                value, tail, factor * matrix.sizes(error + roundings * self.score_sizes) + EPS * np.abs(tail)
            )

        gradient = mapped(Wide(term.weight) * (term.P.T.astype(Wide) @ scores), P.T, term.weight)
        return gradient, None if R is None or term.R is None else mapped(term.R.astype(Wide) @ scores, R, 1.0)
