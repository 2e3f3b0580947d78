"""svmopt.kernelize: move a primal into a kernel's feature space.

If w enters only through inner products with itself and with the data, the representer theorem lets
w = sum_k a_k phi(x_k). Each sum over the features is then rewritten:

    w.x_i -> sum_k K_ik a_k        w.w -> sum_kl a_k a_l K_kl        x_i.x_k -> K_ik
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr.visitor import identify_variables

from svmopt.compiler.columns import Columns, index_sets
from svmopt.errors import InputError, ModelError
from svmopt.kernels import Kernel, KernelLike, as_kernel
from svmopt.kernels.gram import Gram
from svmopt.modelling.lazy import Model, TracedConstraints, template_of, why_untraced
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Apply, Index, Item, Number, Sum, Template, Term, free_indices, walk, with_children
from svmopt.symbolic.writing import product, total

Formulation = Callable[..., Any]


def kernelize(formulation: Formulation, kernel: KernelLike) -> Formulation:
    """A formulation with the same arguments, whose variable `a` takes the place of `w`."""
    if not callable(formulation) or isinstance(formulation, pyo.Block):
        raise InputError(
            f"kernelize takes a formulation, such as soft_margin itself, not a {type(formulation).__name__}."
        )
    return functools.update_wrapper(functools.partial(_kernelized, formulation, as_kernel(kernel)), formulation)


def _refusal(cause: str) -> ModelError:
    return ModelError(
        f"Cannot kernelize: {cause}. w may enter only through its squared norm and the scores w.x_i, "
        "with x_i read from m.x."
    )


def _kernelized(formulation: Formulation, kernel: Kernel, /, *arguments: Any, **keywords: Any) -> Model:
    m = formulation(*arguments, **keywords)
    if not isinstance(m, Model) or not hasattr(m, "dataset") or m.dataset.gram is not None:
        raise ModelError("kernelize needs a primal that starts from one of svmopt's builders and has no kernel yet.")
    w = m.component(m.dataset.names.get("w", "w"))
    if w is None or w.ctype is not pyo.Var or index_sets(w)[-1:] != [m.J]:
        raise _refusal("the model has no variable w whose last index is J")
    columns = Columns(m)
    variable = columns.of(w)
    assert variable is not None
    lower, upper, integer = (part[variable.columns] for part in columns.limits())
    if np.isfinite(lower).any() or np.isfinite(upper).any() or integer.any():
        raise _refusal("entries of w are bounded, fixed or integer")

    gram = Gram(kernel, m.dataset.X)
    gram.check()
    K, a = ArrayParam(m.I, m.I, values=gram), pyo.Var(*index_sets(w)[:-1], m.I)
    m.add_component(unique_component_name(m, "K"), K)
    m.add_component(unique_component_name(m, "a"), a)
    m.dataset = replace(m.dataset, gram=gram, names={**m.dataset.names, "a": a.name})
    rewriter = _Rewriter(m, w, a, K)
    for component in list(m.component_objects((pyo.Objective, pyo.Constraint))):
        try:
            rewriter.replace(component)
        except ModelError:
            if component.active:
                raise
            component.parent_block().del_component(component)  # it mentions w, which is about to go
    m.del_component(w)
    m.del_component(m.x)
    return m


class _Rewriter:
    def __init__(self, m: Model, w: Any, a: Any, K: Any) -> None:
        self.m, self.w, self.a, self.K = m, w, a, K

    def replace(self, component: Any) -> None:
        name, template = component.name, template_of(component)
        edited = isinstance(component, TracedConstraints) and component.edited()
        if template is None or edited or component.parent_block() is not self.m:
            used = (variable for entry in component.values() for variable in identify_variables(entry.expr))
            if any(variable.parent_component() is self.w for variable in used):
                raise ModelError(
                    f"Cannot kernelize: {name} uses w, and its rule cannot be read as a formula because "
                    f"{why_untraced(component)}. Write it as a rule with plain sum(... for j in m.J)."
                )
            return
        if not any(map(self._is_vector, walk(template.body))):
            return
        body = self._rewritten(template.body)
        for node in walk(body):
            if isinstance(node, Item) and self._is_vector(node):
                raise _refusal(f"{name} uses {node.component.name} feature by feature")
        is_objective, sets = component.ctype is pyo.Objective, index_sets(component)
        made = component.made() if isinstance(component, TracedConstraints) else {}
        states = {index: row.active for index, row in made.items()}
        self.m.del_component(component)
        new = pyo.Objective(sense=component.sense) if is_objective else pyo.Constraint(*sets)
        self.m.add_template(name, new, Template(template.indices, body))
        if not getattr(component, "rows_active", component.active):
            new.deactivate()
        for index, active in states.items():
            new[index].activate() if active else new[index].deactivate()

    def _is_vector(self, node: Any) -> bool:
        return isinstance(node, Item) and (node.component is self.w or node.component is self.m.x)

    def _rewritten(self, node: Any) -> Any:
        if isinstance(node, Sum) and node.index.members == range(len(self.m.J)):
            terms = self._terms(node.body, node.index)
            if terms is not None and all(len(vectors) == 2 for vectors, _ in terms):
                return total(self._around(factors, self._inner(*vectors)) for vectors, factors in terms)
        return with_children(node, self._rewritten)

    def _around(self, factors: list[Term | Index], inner: Term) -> Term | None:
        """The other factors times `inner`, inside the sums that stood within the sum over the features."""
        term = product(*(self._rewritten(factor) for factor in factors if not isinstance(factor, _Loop)), inner)
        for loop in factors:
            if isinstance(loop, _Loop) and term is not None:
                term = Sum(loop.index, term)
        return term

    def _terms(self, node: Term, j: Index) -> list[tuple[list[Item], list[Any]]] | None:
        """`node` multiplied out into (entries j of w and x, other factors); None if j enters otherwise."""
        if j not in free_indices(node):
            return [([], [node])]
        match node:
            case Item(_, indices) if self._is_vector(node):
                alone = indices[-1] is j and not any(j in free_indices(index) for index in indices[:-1])
                return [([node], [])] if alone else None
            case Apply("**", (base, Number(2))) if not any(isinstance(inner, Sum) for inner in walk(base)):
                return self._terms(Apply("*", (base, base)), j)
            case Apply("neg", (inner,)):
                return self._terms(Apply("*", (Number(-1), inner)), j)
            case Apply("-", (left, right)):
                return self._terms(Apply("+", (left, Apply("neg", (right,)))), j)
            case Apply("/", (top, bottom)):
                return (
                    None
                    if j in free_indices(bottom)
                    else self._terms(Apply("*", (Apply("/", (Number(1), bottom)), top)), j)
                )
            case Sum(index, body):
                inside = self._terms(body, j)
                return inside and [(vectors, [*factors, _Loop(index)]) for vectors, factors in inside]
            case Apply("+" | "*", arguments):
                found = [self._terms(argument, j) for argument in arguments]
                parts = [part for part in found if part is not None]
                if len(parts) < len(found):
                    return None
                if node.function == "+":
                    return [term for part in parts for term in part]
                terms = [(a[0] + b[0], a[1] + b[1]) for a in parts[0] for b in parts[1]]
                loops = [[f.index for f in factors if isinstance(f, _Loop)] for _, factors in terms]
                return terms if all(len(set(indices)) == len(indices) for indices in loops) else None
        return None

    def _inner(self, first: Item, second: Item) -> Term:
        points, coefficients, loops = [], [], []
        for vector in sorted((first, second), key=lambda vector: vector.component is self.w):
            if vector.component is self.w:
                loops.append(k := Index(self.m.I, range(len(self.m.I))))
                coefficients.append(Item(self.a, (*vector.indices[:-1], k)))
            points.append(loops[-1] if vector.component is self.w else vector.indices[0])
        term = product(*coefficients, Item(self.K, tuple(points)))
        assert term is not None
        return functools.reduce(lambda body, index: Sum(index, body), reversed(loops), term)


class _Loop:
    """Marks, among a term's factors, a sum that encloses them."""

    def __init__(self, index: Index) -> None:
        self.index = index
