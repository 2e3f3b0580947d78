"""svmopt.kernelize: move a primal into a kernel's feature space.

If w enters only through inner products with itself and with the data, the representer theorem lets
w = sum_k a_k phi(x_k). Each sum over the features is then rewritten:

    w.x_i -> sum_k K_ik a_k        w.w -> sum_kl a_k a_l K_kl        x_i.x_k -> K_ik
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import pyomo.environ as pyo
from pyomo.common.modeling import unique_component_name
from pyomo.core.expr.visitor import identify_variables

from svmopt.compiler.columns import Columns, index_sets
from svmopt.compiler.monomials import Monomial, multiply_out
from svmopt.errors import InputError, ModelError
from svmopt.kernels import Kernel, KernelLike, as_kernel
from svmopt.kernels.gram import Gram
from svmopt.modelling.lazy import Model, TracedConstraints, template_of, why_untraced
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import Index, Item, Sum, Template, Term, free_indices, walk, with_children
from svmopt.symbolic.writing import product, total

Formulation = Callable[..., Any]


def kernelize(formulation: Formulation, kernel: KernelLike) -> Formulation:
    """Turn a linear primal formulation into its kernel form, by the representer theorem.

    Parameters
    ----------
    formulation : callable
        A function, such as `soft_margin`, that builds a model with a variable `w` whose last index is J.
        `w` may enter only through inner products with itself and with rows of `m.x`.
    kernel : str, Kernel or callable
        A kernel's name, such as "rbf", an object from `svmopt.kernels`, or a function of two tables of
        shapes (n, d) and (m, d) that returns their (n, m) kernel matrix.

    Returns
    -------
    callable
        A formulation with the same arguments. Its models have the param `K` of shape (n_samples, n_samples)
        in place of `x`, and the variable `a`, whose last index is I, in place of `w`.

    Raises
    ------
    InputError
        If `formulation` is a model rather than a function, or `kernel` is not a kernel.
    ModelError
        When the returned formulation is called, if the model has no kernel form, as with an L1 penalty
        or bounds on `w`.
    """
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
    """Build the model and rewrite it in place. Pickles refer to this function by its name and arguments."""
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
    """Rewrites a model's objectives and constraints from w and x to a and K."""

    def __init__(self, m: Model, w: Any, a: Any, K: Any) -> None:
        self.m = m
        self.w = w
        self.a = a
        self.K = K

    def replace(self, component: Any) -> None:
        """Swap a component for its kernel form, keeping its name and which of its rows are active."""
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
            if self._is_vector(node):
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
            if active:
                new[index].activate()
            else:
                new[index].deactivate()

    def _is_vector(self, node: Any) -> TypeGuard[Item]:
        """Whether `node` is an entry of w or x, the vectors of the feature space."""
        return isinstance(node, Item) and (node.component is self.w or node.component is self.m.x)

    def _rewritten(self, node: Any) -> Any:
        """`node` with each sum over the features that is made of inner products in its kernel form."""
        if isinstance(node, Sum) and node.index.members == range(len(self.m.J)):
            monomials = multiply_out(node.body, lambda part: node.index in free_indices(part))
            terms = [self._kernel_form(monomial, node.index) for monomial in monomials]
            if None not in terms:
                return total(terms)
        return with_children(node, self._rewritten)

    def _kernel_form(self, monomial: Monomial, j: Index) -> Term | None:
        """The monomial summed over the features j, or None unless j enters only as the last index of two vectors."""
        vectors, others = [], []
        for factor in monomial.factors:
            if j not in free_indices(factor):
                others.append(self._rewritten(factor))
            elif self._is_vector(factor) and [i for i in factor.indices if j in free_indices(i)] == [j]:
                vectors.append(factor)
            else:
                return None
        if len(vectors) != 2 or any(vector.indices[-1] is not j for vector in vectors):
            return None
        return _inside_sums(monomial.sums, product(*others, self._inner_product(vectors)))

    def _inner_product(self, vectors: list[Item]) -> Term | None:
        """The inner product of two vectors, with each w written as sum_k a_k phi(x_k)."""
        points = [vector.indices[0] for vector in vectors if vector.component is not self.w]
        weights = [vector for vector in vectors if vector.component is self.w]
        sums = [Index(self.m.I, range(len(self.m.I))) for _ in weights]
        coefficients = [Item(self.a, (*w.indices[:-1], k)) for w, k in zip(weights, sums, strict=True)]
        return _inside_sums(sums, product(*coefficients, Item(self.K, (*points, *sums))))


def _inside_sums(indices: Sequence[Index], term: Term | None) -> Term | None:
    for index in reversed(indices):
        term = None if term is None else Sum(index, term)
    return term
