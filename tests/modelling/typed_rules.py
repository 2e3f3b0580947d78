"""Random rules on data of many Python, NumPy and pandas types that sit on the rules' thresholds."""

import functools
import linecache
import math
import random
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException
from pyomo.core.expr import identify_variables, numeric_expr

from svmopt.compiler.compile import compile_model
from svmopt.modelling import Model, maximum
from svmopt.modelling.lazy import template_of, why_untraced

WIDTH = 12


@functools.cache
def data(rows):
    """Columns, and tables of WIDTH columns. Most hold tenths, which no binary type holds exactly."""
    rng = np.random.default_rng(rows)

    def tenths(*shape):
        return rng.integers(0, 11, (rows, *shape)) / 10

    def whole(low, high, *shape):
        return rng.integers(low, high, (rows, *shape))

    mixed = [1, 0.1, True, np.float32(0.7), np.int8(100), 0.3, np.float64(0.7), 7]
    columns = {
        "f64": tenths(),
        "f32": tenths().astype(np.float32),
        "g32": tenths().astype(np.float32),
        "f16": tenths().astype(np.float16),
        "signs32": (2 * whole(0, 2) - 1).astype(np.float32),
        "floats": tenths().tolist(),
        "ints": whole(-3, 11).tolist(),
        "i8": whole(-128, 128).astype(np.int8),
        "u8": whole(0, 256).astype(np.uint8),
        "i32": whole(0, 70_000).astype(np.int32),
        "i64": whole(10**9, 10**10),
        "u64": whole(0, 9).astype(np.uint64) + np.uint64(2**63),
        "ids": whole(10**7, 10**8).tolist(),
        "huge": [2**53 + k for k in whole(-2, 5).tolist()],
        "flags": whole(0, 2) > 0,
        "bools": (whole(0, 2) > 0).tolist(),
        "thirds": [Fraction(k, 30) for k in whole(0, 31).tolist()],
        "cents": [Decimal(k) / 10 for k in whole(0, 11).tolist()],
        "numbers": [(1, 0.1, 0.7, 3)[k] for k in whole(0, 4)],
        "mixed": [mixed[k] for k in whole(0, len(mixed))],
        "keyed": dict(enumerate(tenths().astype(np.float32))),
        "series": pd.Series(tenths(), dtype="float32"),
        "nullable": pd.Series(tenths(), dtype="Float32"),
        "arrow": pd.Series(tenths(), dtype="float32[pyarrow]"),
        "small": pd.Series(whole(0, 100), dtype="Int8"),
        "category": pd.Series(whole(0, 8), dtype="category"),
        "index": pd.Index(whole(10**9, 10**10)),
    }
    tables = {
        "T64": tenths(WIDTH),
        "T32": tenths(WIDTH).astype(np.float32),
        "T8": whole(0, 60, WIDTH).astype(np.int8),
        "TB": whole(0, 6, WIDTH) > 4,
        "nested": tenths(WIDTH).tolist(),
    }
    dtypes = ["float32", "float64", "float32"] * (WIDTH // 3)
    frame = pd.DataFrame(tenths(WIDTH)).astype(dict(enumerate(dtypes)))
    return columns, tables, frame


CONSTANTS = [
    *["0.1", "0.3", "0.7", "0.5", "1", "2", "3", "7", "10", "100"] * 2,
    *["2654435761", "(2**32)", "(2**53)", "c32", "c8", "third", "True", "m.D"],
]
NAMES = {"pyo": pyo, "np": np, "math": math, "maximum": maximum, "WIDTH": WIDTH}
NAMES |= {"c32": np.float32(0.7), "c8": np.uint8(3), "third": Fraction(1, 3), "levels": [0.1, 0.3, 0.7, 2, 5]}


class Grammar:
    def __init__(self, seed, rows):
        self.random, self.helpers = random.Random(seed), []
        self.columns, self.tables, _ = data(rows)
        self.is_small = rows < 100  # pandas reads a frame's entries slowly

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def cell(self):
        frame = ["frame.iloc[i, j]", "frame.loc[i][j]"] if self.is_small else []
        return self.pick(*[f"{name}[i][j]" for name in self.tables], *frame)

    def summand(self):
        cell, other = self.cell(), self.pick(*CONSTANTS)
        return self.pick(cell, cell, f"{cell} * {other}", f"({cell} > {other})", f"{cell} ** 2", f"{cell} * j")

    def total(self):
        summand, keep = self.summand(), self.pick("", "", "", f" if {self.cell()} > 0.3", " if j % 3")
        clause = f"for j in {self.pick('range(WIDTH)', 'm.J', '(0, 1, 2)', 'range(i % 5)')}"
        name = f"total{len(self.helpers)}"
        start = self.pick("0", "0", "0.0", "False", "c32")
        update = self.pick("t += {}", "t += {}", "t = t + {} + 0.1", "t -= {}").format(summand)
        loop = f"def {name}(i):\n    t = {start}\n    {clause}:\n        {update}\n    return t\n"
        listed = f"def {name}(i):\n    t = []\n    {clause}:\n        t.append({summand})\n    return sum(t)\n"
        self.helpers.append(self.pick(loop, loop, listed))
        first, second = self.random.choices(list(self.tables), k=2)
        return self.pick(
            *[f"sum({summand} {clause}{keep})"] * 2,
            *[f"{name}(i)"] * 3,
            f"sum([{summand} {clause}{keep}], {start})",
            f"pyo.quicksum(1 * {summand} {clause}{keep})",
            f"sum({first}[i])",
            f"np.dot({first}[i], {second}[i])",
        )

    def number(self, depth):
        if depth <= 0:
            column = self.random.choice([*self.columns, "m.p", "m.q"])
            return self.pick(*[f"{column}[i]"] * 5, "i", self.total)
        a, c = self.number(depth - 1), self.pick(*CONSTANTS)
        b = self.pick(c, c, lambda: self.number(depth - 1))
        a, b = self.pick((a, b), (a, b), (b, a))
        return self.pick(
            *[f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} * {b})", f"({a} / (1 + abs({b})))"] * 2,
            *[f"({a} % {self.pick('4', '0.1', '2**32')})", f"({a} // {self.pick('3', '0.1')})", f"({a} ** 2)"],
            *[f"{name}({a} * 10)" for name in ("int", "round", "math.floor", "math.ceil")],
            *[f"{name}(abs({a}))" for name in ("float", "math.sqrt", "np.sqrt")],
            *[f"(-{a})", f"round({a}, 1)", f"max({a}, {b})", f"maximum({a}, {b})", f"(int({a}) >> 3 ^ i)"],
            f"levels[int(abs({a}) * 10) % 5]",
            *[lambda: f"(2 if {self.condition(depth - 1)} else 5)"] * 4,
            lambda: f"(1.0 * ({self.condition(depth - 1)} + {self.condition(depth - 1)}))",
        )

    def condition(self, depth):
        a, sign = self.number(depth), self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.pick(
            *[f"({a} {sign} {self.pick(*CONSTANTS)})"] * 3,
            f"({a} * 10 {sign} {self.pick('3', '7', '60')})",
            lambda: f"({a} {sign} {self.number(depth)})",
            f"({a} in {self.pick('levels', '(0.1, 0.7)', '{0.5, 0.7, 1}')})",
        )

    def source(self):
        a, b = self.number(self.pick(1, 2, 2, 3)), self.number(0)
        term = self.pick(
            *[f"{a} * m.x[i]"] * 4,
            *[f"m.x[i] * {a}", f"m.x[i] * {a} * {b}", f"0.3 * m.x[i] / (1 + abs({a}))", f"-(m.x[i] * {b}) - {a}"],
            f"sum(m.x[i] * {b} for j in range(i % 3)) * 0.1 + {a} * m.x[i]",
        )
        looped = self.pick("series", "nullable", "index", "f32", "mixed", "small")
        component = self.pick(
            *[f"m.objective = pyo.Objective(rule=lambda m: sum({term} for i in m.I))"] * 4,
            f"m.objective = pyo.Objective(rule=lambda m: sum(v * {b} * m.x[i] for i, v in enumerate({looped})))",
            *[f"m.row = pyo.Constraint(m.I, rule=lambda m, i: m.b + ({term}) <= 0)"] * 2,
            lambda: (
                f"m.row = pyo.Constraint(m.I, rule=lambda m, i: m.b + ({term}) <= 0 "
                f"if {self.condition(1)} or i == 0 else pyo.Constraint.Skip)"
            ),
        )
        return "".join(self.helpers) + component + "\n"


def build(m, source, rows):
    columns, tables, frame = data(rows)
    m.I, m.J = pyo.RangeSet(0, rows - 1), pyo.RangeSet(0, WIDTH - 1)
    m.x, m.b, m.D = pyo.Var(m.I), pyo.Var(), pyo.Param(initialize=0.1)
    for name, column in (("p", "f32"), ("q", "numbers")):
        if f"m.{name}[" in source:
            m.add_component(name, pyo.Param(m.I, initialize=dict(enumerate(columns[column]))))
    linecache.cache["<typed rule>"] = len(source), None, source.splitlines(True), "<typed rule>"  # loops are rewritten
    exec(compile(source, "<typed rule>", "exec"), NAMES | columns | tables | {"frame": frame, "m": m})
    if m.component("objective") is None:
        m.objective = pyo.Objective(expr=m.b)
    return m


def _has_variables(node):
    return next(identify_variables(node), None) is not None


def _add_terms(node, scale, terms):
    """Add a linear Pyomo expression's coefficients to `terms`, by index, with its constant under "1"."""
    if isinstance(node, numeric_expr.SumExpression):
        for argument in node.args:
            _add_terms(argument, scale, terms)
    elif isinstance(node, numeric_expr.ProductExpression):
        number, other = node.args[:: -1 if _has_variables(node.args[0]) else 1]
        _add_terms(other, scale * float(pyo.value(number)), terms)
    elif isinstance(node, numeric_expr.NegationExpression):
        _add_terms(node.args[0], -scale, terms)
    elif isinstance(node, numeric_expr.DivisionExpression) and _has_variables(node):
        _add_terms(node.args[0], scale / float(pyo.value(node.args[1])), terms)
    elif _has_variables(node):
        terms[node.index()] = terms.get(node.index(), 0) + scale
    else:
        terms["1"] = terms.get("1", 0) + scale * float(pyo.value(node))
    return terms


def plain_reading(source, rows):
    """The coefficient of each x[i], and the constants, in Pyomo's own expressions. None if Python refuses the rule."""
    try:
        m = build(pyo.ConcreteModel(), source, rows)
    except (TypeError, ArithmeticError, ValueError, PyomoException):
        return None
    expressions = [row.body for row in m.row.values()] if m.component("row") is not None else [m.objective.expr]
    coefficients, constants = np.zeros(rows), []
    for expression in expressions:
        terms = _add_terms(expression, 1.0, {})
        constants.append(terms.pop("1", 0))
        terms.pop(None, None)
        coefficients[list(terms)] = list(terms.values())
    found = np.r_[coefficients, constants]
    return found if np.abs(found).max() < 1e19 and coefficients.any() else None  # solvers take 1e20 for infinity


def compiled_reading(m):
    """The same numbers from svmopt's program."""
    compiled = compile_model(m, keep_rows=True)
    program, x = compiled.program, next(one for one in compiled.variables if one.component is m.x)
    columns = [x.column(i) for i in m.I]
    if m.component("row") is None:
        return np.r_[program.cost[columns], program.constant]
    return np.r_[program.A.tocsr().sum(axis=0)[columns], -program.row_upper]


def check(seed, rows):
    """Assert that one random rule gives plain Pyomo's program. Returns whether it is traced, or None if it is void."""
    source = Grammar(seed, rows).source()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NumPy warns of each wrap-around
        expected = plain_reading(source, rows)
        if expected is None:
            return None
        m = build(Model(), source, rows)
    component = m.objective if m.component("row") is None else m.row
    is_traced = template_of(component) is not None
    assert is_traced or "differs" not in why_untraced(component), f"seed {seed}: a wrong trace of\n{source}"
    if not is_traced:
        return False
    assert component.trace_check.startswith("compared"), f"seed {seed}: no check of\n{source}"
    np.testing.assert_allclose(compiled_reading(m), expected, 1e-12, 1e-12, err_msg=f"seed {seed}:\n{source}")
    return is_traced
