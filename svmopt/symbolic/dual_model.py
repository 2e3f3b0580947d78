"""svmopt.dualize: write the dual of a model as a Pyomo model of its own, in the primal's sets and params.

Where the Lagrangian L = 1/2 x'Qx + l'x + c is stationary, it equals c - 1/2 x'Qx. That is the dual's objective, once
each x that stationarity gives is put in. Stationarity in any other variable is a constraint of the dual, and the
variable is that constraint's multiplier.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import pyomo.environ as pyo

from svmopt.compiler.assembly import compile_model
from svmopt.errors import ModelError, UnboundedError
from svmopt.kernels import Linear
from svmopt.modelling.lazy import Model, template_of
from svmopt.modelling.params import ArrayParam
from svmopt.modelling.points import KernelParam
from svmopt.modelling.terms import (
    COMPARISONS,
    Apply,
    Cases,
    Index,
    Item,
    Multiplier,
    Number,
    Relation,
    Template,
    Term,
    free_indices,
    instantiate,
    is_variable,
    key_terms,
    walk,
    with_children,
)
from svmopt.program.program import Program
from svmopt.symbolic import algebra
from svmopt.symbolic.algebra import Monomial, Polynomial, of_degree, polynomial, scaled, summed_over, times, written
from svmopt.symbolic.components import add, free_name, indices_of, new_rule, sets_of
from svmopt.symbolic.inner_products import Expansion, InnerProducts
from svmopt.symbolic.lagrange import Lagrangian, Priced, dual_cone
from svmopt.symbolic.link import Price, SymbolicLink
from svmopt.symbolic.numeric_dual import numeric_dual
from svmopt.symbolic.standard_form import standard_form
from svmopt.symbolic.stationarity import Stationary, by_cases, compared, is_all_negative, stationary
from svmopt.symbolic.values import table
from svmopt.symbolic.writing import NotSymbolic, masked, product, summed, total


def dualize(model: Any) -> Model:
    """The dual of a convex LP, QP or cone program, with the same optimum.

    It has the primal's sets and params, so `dual.C = 10` gives the dual at that C. Each multiplier is named after its
    constraint, and each constraint after the variable that gave rise to it. A variable with a square of its own in
    the objective, such as w, is eliminated. A rule that was not traced enters as tables of numbers, and a param in
    such a rule cannot be changed in the dual.

    Parameters
    ----------
    model : pyomo.environ.ConcreteModel
        A convex model. It is not changed.

    Returns
    -------
    Model
        The dual. Its result has the primal's w, b and slacks, and predicts.

    Raises
    ------
    ModelError
        If the model has integer variables, or is not convex.
    UnboundedError
        If a variable that no constraint holds improves the objective without limit.
    """
    program = check_convex(model)
    try:
        rules = model.component_objects((pyo.Objective, pyo.Constraint), active=True)
        if not program.cones and not any(map(template_of, rules)):
            raise NotSymbolic("none of its rules is traced")
        standard = standard_form(model)
        if standard.lifted_terms and compile_model(standard).program.negative_eigenvalue is not None:
            raise NotSymbolic("it subtracts one square of a sum from another")
        return DualWriter(standard).model
    except NotSymbolic as reason:
        if program.cones:
            raise ModelError(f"dualize cannot write the dual of this cone program, because {reason}.") from None
        return numeric_dual(model)


def check_convex(model: Any) -> Program:
    """The model's program. Raises ModelError if it has integer variables or is not convex."""
    program = compile_model(model).program
    if program.integer.any():
        raise ModelError(f"dualize takes convex LPs, QPs and cone programs, and this is a {program.kind}.")
    if (eigenvalue := program.negative_eigenvalue) is not None:
        raise ModelError(f"dualize needs a convex model, and this one has the negative eigenvalue {eigenvalue:.6g}.")
    return program


class DualWriter:
    """Turns the Lagrangian's own copy of a standard form into the dual, which is then `model`."""

    def __init__(self, standard: Model, reserved: Collection[str] = ()) -> None:
        self.lagrangian = L = Lagrangian(standard, reserved)
        self.model = m = L.model
        self.recovered: dict[str, Template] = {}  # each variable of the primal, from the dual's values and multipliers
        self.scores: Template | None = None  # the decision function, before the other variables are put in
        self._kernels: dict[int, Any] = {}
        self._expansions: dict[int, list[Expansion]] = {}
        self._redeclared = {id(param): _as_constant(m, param) for param in L.frozen.values()}
        self._shifts: list[tuple[Any, Polynomial]] = []
        self._absorbed: list[Priced] = []  # the bounds whose multipliers are eliminated

        self._cones = [priced for priced in L.priced if priced.cones]
        terms = L.combined([self._linear_in_multipliers(priced) for priced in L.priced])
        conditions = stationary(L, terms)
        self._check_curvature(conditions)
        linear, squares = of_degree(terms, 0, L.is_primal), []
        staying = [one for one in conditions if not one.is_linear and not _can_be_eliminated(one)]
        for one in staying:  # without its bounds, which now have multipliers
            free = pyo.Var(*sets_of(m, one.variable.name, one.indices), doc=one.variable.doc)
            self._redeclared[id(one.variable)] = add(m, self._remove(one.variable), free)
        for one in conditions:
            if one.is_linear:
                linear += self._linear_variable(one)
            elif one in staying:
                self._kept(one)
            else:
                squares.append(self._eliminated(one))
        squares.sort(
            key=lambda square: not any(isinstance(getattr(n, "component", None), KernelParam) for n in walk(square))
        )
        kept = {id(variable) for variable in m.component_objects(pyo.Var)} | self._redeclared.keys()
        quadratic = [one for one in of_degree(terms, 2, L.is_primal) if id(one.variables[0].component) in kept]
        linear = [one for one in linear if all(id(item.component) in kept for item in one.variables)]
        parts: list[Term | None] = [self._with_kernel(written(scaled(algebra.collected(linear), L.sense)))] * bool(
            linear
        )
        parts += [product(Number(-L.sense), square) for square in squares]
        parts += [written(scaled(quadratic, -L.sense))] * bool(quadratic)
        objective = pyo.Objective(sense=pyo.maximize if L.sense == 1 else pyo.minimize)
        m.add_template(free_name(m, "objective"), objective, self._current(Template((), total(parts) or Number(0.0))))
        for priced in L.priced:
            self._constrain_multipliers(priced)
        for variable, shift in self._shifts:
            own = self.recovered[variable.name].body
            self.recovered[variable.name] = Template((), total([own, self._in_dual(self._with_kernel(written(shift)))]))  # type: ignore[arg-type, list-item]
        self._carry_decision()
        recovered = {name: self._current(template) for name, template in self.recovered.items()}
        prices = [
            Price(
                p.row.source, "cone" if p in self._cones else p.row.kind, p.row.positions, p.multiplier.component.name
            )
            for p in L.priced
            if not p.row.is_bound
        ]
        sums = [L.names[id(one.variable)] for one in conditions if any(term.sums for term in one.pull or ())]
        del m.lifted_terms
        vars(m).pop("dataset", None)  # it speaks of the primal's variables, and the link has it
        m.dual_link = SymbolicLink(standard, recovered, prices, sums)

    def _current(self, template: Template) -> Template:
        """The template with each component that was declared anew in its new form."""

        def swapped(node: Any) -> Any:
            node = with_children(node, swapped)
            return (
                Item(self._redeclared.get(id(node.component), node.component), node.indices)
                if isinstance(node, Item)
                else node
            )

        return Template(template.indices, swapped(template.body)) if self._redeclared else template

    def _rule(self, name: str, kind: Any, indices: Sequence[Index], body: Any) -> Any:
        return new_rule(self.model, name, kind, self._current(Template(tuple(indices), body)))

    def _check_curvature(self, conditions: Sequence[Stationary]) -> None:
        for one in conditions:
            if any(len(monomial.variables) > 1 for monomial in one.gradient):
                raise NotSymbolic(f"{one.variable.name} is multiplied by both a variable and a multiplier")

    def _linear_in_multipliers(self, priced: Priced) -> Polynomial:
        """What a row takes from the objective, with no multiplier times a square.

        If the multipliers' sum is fixed and they share one Q, as in a ball's rows, it is that sum times Q. Otherwise
        lambda Q(x) is the largest 2 B(z, x) - tau with Q(z) <= lambda tau.
        """
        L, row = self.lagrangian, priced.row
        curved = of_degree(priced.terms, 2, L.is_primal)
        if not curved:
            return priced.terms
        rest, Q = (
            [one for one in priced.terms if one not in curved],
            [one.without(priced.multiplier) for one in scaled(curved, -1)],
        )
        if set(free_indices(written(Q))).isdisjoint(row.indices) and priced.absent is None:
            total_key = algebra.shape_key(Monomial(factors=(priced.multiplier,), sums=row.indices))
            bounded = {other.row.source for other in L.priced if other.row.is_bound}
            for variable in (v for v in L.variables if not v.is_indexed() and v.name not in bounded):
                gradient = algebra.derivative(L.polynomial, variable, ())
                varying, fixed = [one for one in gradient if one.variables], of_degree(gradient, 0)
                if [*map(algebra.shape_key, varying)] == [total_key] and fixed:
                    shift = scaled(Q, -1 / varying[0].number)
                    self._shifts.append((variable, shift))
                    L.objective = Apply("+", (L.objective, written(scaled(times(fixed, shift), L.sense))))
                    return rest
        (mixed, square), other = L.bilinear(row, Q), L.companion(priced)
        priced.cones.append((None, dual_cone(square, priced.multiplier, other)))
        return [*rest, *scaled(mixed, -2), Monomial(factors=(other,))]

    def _remove(self, variable: Any) -> str:
        name = variable.name
        variable.parent_block().del_component(variable)
        return str(name)

    def _linear_variable(self, one: Stationary) -> Polynomial:
        """Add the constraint of a variable that enters linearly. Returns what its bound adds to the objective.

        The multiplier of a bound on all its entries equals the rest of the derivative, so it is eliminated, and its
        sign becomes the constraint's sense.
        """
        name, gradient, sense, origin = one.variable.name, one.gradient, "==", []
        bounds = (p for p in self.lagrangian.priced if p.row.is_bound and p.row.source == name)
        bound = next((priced for priced in bounds if priced.row.cases[0][0] is None), None)
        if bound is not None:
            self._absorbed.append(bound)
            self.model.default_symbols.pop(self._remove(bound.multiplier.component))
            gradient = [m for m in gradient if all(v.component is not bound.multiplier.component for v in m.variables)]
            limit = Template(bound.row.indices, bound.row.cases[0][1].sides[1])
            origin = polynomial(instantiate(limit, key_terms(one.indices)))
            sense = {"lower": ">=", "upper": "<=", "equal": ""}[bound.row.kind]
        self._remove(one.variable)
        value = self._stationarity(name, one, gradient, sense, name) if sense else None
        self.recovered[name] = Template(one.indices, total([written(origin) if origin else None, value]) or Number(0))
        return summed_over(one.indices, times(origin, gradient))

    def _stationarity(self, name: str, one: Stationary, gradient: Polynomial, sense: Any, variable: str) -> Term | None:
        """Add the constraint `gradient sense 0`. Returns the variable in terms of that constraint's multiplier."""
        sign = -1 if is_all_negative(scaled(gradient, -1)) else 1
        if sign == 1:
            gradient, sense = scaled(gradient, -1), {"<=": ">=", ">=": "<="}.get(sense, sense)
        cases = []
        for condition, terms in by_cases(gradient, one.indices):
            if any(monomial.variables for monomial in terms):
                cases.append((condition, compared(terms, sense)))
            elif not COMPARISONS[sense](table(masked(condition, written(terms)) or Number(0), one.indices), 0).all():
                raise UnboundedError(f"The model is unbounded in {variable}, so its dual is infeasible.")
        if not cases:
            return None
        constraint = self._rule(name, pyo.Constraint, one.indices, _as_body(cases))
        return product(Number(sign * self.lagrangian.sense), Multiplier(constraint, key_terms(one.indices)))

    def _kept(self, one: Stationary) -> None:
        """A variable that stationarity does not give stays in the dual, without its bounds, as in Wolfe's dual."""
        name = self.lagrangian.names[id(one.variable)]
        value: Term | None = one.entry
        if one.value is None:
            value = self._stationarity("stationarity", one, one.gradient, "==", name)
        else:  # a kernel form's coefficients, which keep K a product with one vector
            cases = [(c, Relation("==", (one.entry, written(terms)))) for c, terms in by_cases(one.value, one.indices)]
            self._rule("stationarity", pyo.Constraint, one.indices, _as_body(cases))
        self.recovered[name] = Template(one.indices, value or Number(0))

    def _eliminated(self, one: Stationary) -> Any:
        """Replace a variable by its value. Returns its square in the objective."""
        assert one.value is not None and one.curvature is not None and one.pull is not None
        pull, K, points = one.pull, one.kernel, None
        if K is not None:
            i = one.indices[0]
        elif _is_one_vector(one) and (found := _on_points(pull, one.indices[0])):
            points, i, pull = found
            K = self._linear_kernel(points, points)
        name = self._remove(one.variable)
        self.recovered[name] = Template(one.indices, written(one.value))
        if K is None and any(monomial.sums for monomial in pull):
            named = self._rule(name, pyo.Expression, one.indices, written(one.value))
            entry = Item(named, key_terms(one.indices))
            self.recovered[name] = Template(one.indices, entry)
            return _weighted(one.indices, scaled(one.curvature, Fraction(1, 2)), Apply("**", (entry, Number(2))))
        half = scaled([algebra.reciprocal(one.curvature)], Fraction(1, 2))
        if K is None:
            if len(pull) == 1:
                return written(algebra.collected(summed_over(one.indices, times(half, pull, pull))))
            return _weighted(one.indices, half, Apply("**", (written(pull), Number(2))))
        named = self._rule(name, pyo.Expression, one.indices, written(one.value))
        if points is not None:
            self.recovered[name] = Template(one.indices, Item(named, key_terms(one.indices)))
            coefficients = algebra.collected(times(scaled(half, 2), pull))
            self._expansions[id(one.variable)] = [Expansion(points, lambda _, k: [c.at({i: k}) for c in coefficients])]
        k = algebra.copy_of(i)
        other, entry = [monomial.at({i: k}) for monomial in pull], Item(K, (i, k))
        if len(pull) > 1:
            return _weighted((i, k), half, product(written(pull), written(other), entry))
        return written(algebra.collected(summed_over((i, k), times(half, pull, other, [Monomial(factors=(entry,))]))))

    def _linear_kernel(self, left: Any, right: Any) -> Any:
        if id(left) not in self._kernels:
            self._kernels[id(left)] = add(
                self.model, "K" if left.name == "x" else f"K_{left.name}", KernelParam(left, Linear())
            )
        return self._kernels[id(left)]

    def _with_kernel(self, term: Any) -> Any:
        """`term` with K in place of the inner products that the objective already writes with K."""
        for K in self._kernels.values():
            weights = {name: parts for name, parts in self._expansions.items() if parts[0].table is K.left}
            term = InnerProducts(indices_of(K.left)[1].over, [K.left], weights, self._linear_kernel).rewritten(term)
        return term

    def _constrain_multipliers(self, priced: Priced) -> None:
        row = priced.row
        if priced in self._absorbed:
            return
        if priced.absent is not None:
            zero = Relation("==", (priced.multiplier, Number(0)))
            self._rule(f"{row.name}_skipped", pyo.Constraint, row.indices, _as_body([(priced.absent, zero)]))
        if priced.cones:
            self._rule(f"{row.name}_dual", pyo.Constraint, row.indices, _as_body(priced.cones))

    def _in_dual(self, node: Any) -> Any:
        """A term of the primal in the dual's variables and multipliers."""
        node = with_children(node, self._in_dual)
        if isinstance(node, Item) and is_variable(node) and self.lagrangian.is_primal(node):
            return instantiate(self.recovered[self.lagrangian.names[id(node.component)]], node.indices)
        if isinstance(node, Multiplier) and node.constraint.parent_block() is None:
            return self._primal_multiplier(node)
        return node

    def _primal_multiplier(self, node: Multiplier) -> Term:
        """Pyomo's dual of a row of the primal, which is its multiplier with the sign of the row's spelling."""
        parts = []
        for priced in self.lagrangian.priced:
            if not priced.row.is_bound and priced.row.source == node.constraint.name:
                if priced.row.positions is not None and node.indices:
                    raise NotSymbolic(f"decision reads a multiplier of {priced.row.source}, which is not traced")
                if priced in self._cones:
                    raise NotSymbolic(f"decision reads the multiplier of the cone {priced.row.source}")
                relation = priced.row.cases[0][1]
                has_constant = [not any(map(is_variable, walk(side))) for side in relation.sides]
                is_lower = relation.sense == "==" or has_constant == [relation.sense == "<=", relation.sense == ">="]
                sign = self.lagrangian.sense * (1 if is_lower else -1)
                parts.append(product(Number(sign), Item(priced.multiplier.component, node.indices)))
        return total(parts) or Number(0)

    def _carry_decision(self) -> None:
        if (decision := self.lagrangian.decision) is not None:
            self.scores = Template(decision.indices, self._with_kernel(decision.body))
            body = self._in_dual(self.scores.body)
            if self._shifts:  # the square that was moved into a variable cancels
                body = written(polynomial(body, lambda _: True))
            self._rule("decision", pyo.Expression, decision.indices, body)


def _as_body(cases: Sequence[tuple[Term | None, Relation]]) -> Relation | Cases:
    conditions, relations = zip(*cases, strict=True)
    return relations[0] if conditions[0] is None else Cases(conditions, relations)


def _weighted(indices: Sequence[Index], weight: Polynomial, term: Term | None) -> Term | None:
    """The sum of weight * term, with the weight in front if it is the same throughout."""
    factor = written(weight)
    return summed(indices, product(factor, term)) if free_indices(factor) else product(factor, summed(indices, term))


def _is_one_vector(one: Stationary) -> bool:
    """Whether the variable has one index, and the same curvature in every entry."""
    return len(one.indices) == 1 and not free_indices(written(one.curvature or []))


def _can_be_eliminated(one: Stationary) -> bool:
    """A kernel form's coefficients stay unless they are pointwise, since K must multiply a plain vector."""
    if one.pull is None or one.kernel is None:
        return one.pull is not None
    return one.stands_alone and _is_one_vector(one) and _is_pointwise(one.pull, one.indices[0])


def _is_pointwise(terms: Polynomial, i: Index) -> bool:
    """Whether each monomial is a variable's entry at i times data at i."""
    return bool(terms) and all(
        not one.sums and not one.conditions and [item.indices for item in one.variables] == [(i,)] for one in terms
    )


def _on_points(pull: Polynomial, j: Index) -> tuple[Any, Index, Polynomial] | None:
    """For sum_i c[i] x[i, j] with a pointwise c: the table x, the index i, and c."""
    if not pull or any(len(monomial.sums) != 1 for monomial in pull):
        return None
    i, tables, coefficients = pull[0].sums[0], {}, []
    for monomial in (one.at({one.sums[0]: i}) for one in pull if one.sums[0].members == i.members):
        with_j = [part for part in monomial.parts if j in free_indices(part)]
        point = with_j[0] if len(with_j) == 1 else None
        if not isinstance(point, Item) or point.indices != (i, j) or point not in monomial.factors:
            return None
        tables[id(point.component)] = point.component
        coefficients.append(replace(monomial.without(point), sums=()))
    if len(coefficients) != len(pull) or len(tables) != 1 or not _is_pointwise(coefficients, i):
        return None
    (points,) = tables.values()
    is_table = isinstance(points, ArrayParam) and hasattr(points.source.values, "ndim")
    return (
        (points, i, coefficients)
        if is_table and [x.members for x in indices_of(points)] == [i.members, j.members]
        else None
    )


def _as_constant(m: Model, param: Any) -> Any:
    """Put an immutable copy in place of a param, so that changing it is an error and not silently nothing."""
    block, name, values = param.parent_block(), param.local_name, param.extract_values()
    block.del_component(param)
    constant = pyo.Param(
        *[list(values)] * param.is_indexed(), initialize=values if param.is_indexed() else values[None], within=pyo.Any
    )
    block.add_component(name, constant)
    return constant
