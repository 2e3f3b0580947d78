"""A test, run once in each process, that Python and Pyomo work inside as the tracer and the lazy components assume."""

import platform
import warnings
from typing import Any

import pyomo.environ as pyo
from pyomo.version import version as pyomo_version

from svmopt.errors import SvmoptWarning
from svmopt.modelling.on_demand import LazyVar
from svmopt.modelling.terms import Sum, walk
from svmopt.modelling.traced import template_of

REASON = (
    f"tracing failed its self-check on Python {platform.python_version()} with Pyomo {pyomo_version}; "
    "upgrade svmopt, or use an earlier Python or Pyomo"
)


def _built(m: Any) -> Any:
    m.I = pyo.RangeSet(0, 2)
    m.w = pyo.Var(m.I, bounds=(0, 5), initialize=2)
    m.p = pyo.Param(m.I, initialize={0: 1, 1: 2.0, 2: 3})
    m.e = pyo.Expression(m.I, rule=lambda m, i: sum(m.p[k] * m.w[k] for k in m.I if k != i))
    m.rows = pyo.Constraint(m.I, rule=lambda m, i: m.e[i] <= i if i > 0 else pyo.Constraint.Skip)
    m.row = pyo.Constraint(rule=lambda m: m.w[0] == 1)
    m.objective = pyo.Objective(rule=lambda m: sum(m.e[i] * m.w[k] for i in m.I for k in m.I), sense=pyo.maximize)
    return m


def _as_read(m: Any) -> list[Any]:
    m.w[1].set_value(3)
    rows = [(row.name, row.lslack(), row.uslack()) for row in m.component_data_objects(pyo.Constraint, active=True)]
    return [m.objective(), m.objective.sense, rows, [(v.name, v.bounds) for v in m.component_data_objects(pyo.Var)]]


def _is_right(m: Any) -> bool:
    templates = [template_of(component) for component in (m.e, m.rows, m.row, m.objective)]
    if None in templates or not isinstance(m.w, LazyVar):
        return False
    sums = sum(isinstance(node, Sum) for node in walk(m.objective.template.body))
    return sums == 3 and _as_read(m.clone()) == _as_read(_built(pyo.ConcreteModel()))


def passes(model_class: type) -> bool:
    """Whether a small model of this class is traced, and reads as a ConcreteModel does. Warns if not."""
    try:
        if _is_right(_built(model_class())):
            return True
    except Exception:  # internals that have changed can fail in any way
        pass
    warnings.warn(f"Models will be expanded row by row, which is slow: {REASON}.", SvmoptWarning, stacklevel=2)
    return False
