"""The scalar path: Pyomo's own reading of one expression at a time. It is the fast path's reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyomo.repn import generate_standard_repn

from svmopt.compiler.columns import Columns
from svmopt.compiler.epigraphs import MaxReplacer
from svmopt.compiler.forms import Affine, ConstraintRows, Entries, added_rows
from svmopt.errors import ModelError


def _entries(found: list[tuple[int, int, float]]) -> Entries:
    table = np.array(found, dtype=float).reshape(-1, 3)
    return table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2]


class ScalarReader:
    """Reads expressions of one component. Epigraphs add to `columns`; `epigraph_rows` gives their rows."""

    def __init__(self, name: str, columns: Columns, model: Any) -> None:
        self.name = name
        self.columns = columns
        self.sample_count = len(model.component("I") or ())
        self._epigraph_columns: dict[int, int] = {}  # by the id of the epigraph variable
        self._replacer = MaxReplacer()

    def _standard_form(self, expression: Any) -> Any:
        form = generate_standard_repn(self._replacer.walk_expression(expression), quadratic=True)
        if form.nonlinear_expr is not None:
            raise ModelError(
                f"{self.name} has a term that is not linear, quadratic, max or abs: "
                f"{str(form.nonlinear_expr)[:80]}. svmopt certifies LPs, QPs and cone programs. "
                "Write a norm as sum(w[j]**2 ...) <= t**2 with t >= 0."
            )
        return form

    def _column(self, variable: Any) -> int:
        column = self._epigraph_columns.get(id(variable))
        return self.columns.column(variable) if column is None else column

    def read(self, expressions: Sequence[Any]) -> tuple[Affine, dict[int, Entries]]:
        """The expressions' affine parts, and the products in each quadratic one, by its position."""
        forms = [self._standard_form(expression) for expression in expressions]
        self._add_epigraph_columns()
        linear, products = [], {}
        for row, form in enumerate(forms):
            pairs = zip(form.linear_vars, form.linear_coefs, strict=True)
            linear += [(row, self._column(variable), value) for variable, value in pairs]
            if form.quadratic_vars:
                pairs = zip(form.quadratic_vars, form.quadratic_coefs, strict=True)
                products[row] = _entries([(self._column(a), self._column(b), value) for (a, b), value in pairs])
        return Affine(np.array([form.constant for form in forms], dtype=float), [_entries(linear)]), products

    def _add_epigraph_columns(self) -> None:
        new = self._replacer.epigraphs[len(self._epigraph_columns) :]
        if new:
            lower = np.array([epigraph.lower for _, epigraph in new])
            columns = self.columns.add("max", len(new), lower=lower, per_sample=len(new) == self.sample_count)
            self._epigraph_columns |= zip((id(variable) for variable, _ in new), columns.tolist(), strict=True)

    def epigraph_rows(self) -> list[ConstraintRows]:
        """The rows t - piece >= 0 of every max read so far, as one block or none."""
        epigraphs = self._replacer.epigraphs
        if not epigraphs:
            return []
        body, products = self.read([t - piece for t, epigraph in epigraphs for piece in epigraph.pieces])
        if products:
            raise ModelError(f"{self.name} takes max or abs of a quadratic. Its arguments must be linear.")
        owners = np.repeat(np.arange(len(epigraphs)), [len(epigraph.pieces) for _, epigraph in epigraphs])
        columns = np.array(list(self._epigraph_columns.values()))
        # As many maxima as samples are taken to be one loss per sample, in order.
        samples = owners if len(epigraphs) == self.sample_count else None
        return [added_rows("max", body, upper=np.inf, samples=samples, defines=columns[owners])]
