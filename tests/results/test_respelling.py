"""The built-in models, respelled at random with no `decision`, give the built-in's result or are refused."""

import numpy as np
import pyomo.environ as pyo
import pytest
from numpy.testing import assert_allclose

import svmopt
from svmopt import formulations as F
from svmopt.kernels import RBF
from svmopt.modelling import classification_model, maximum, multiclass_model, one_class_model, regression_model
from svmopt.solving.solve import solve_quietly

C, NU, EPSILON, KERNEL = 2.0, 0.6, 0.3, RBF(gamma=0.4)
NAMES = ["w", "b", "a", "alpha", "alpha_star", "rho", "xi", "beta", "t"]  # dealt out at random, so they mislead


class Speller:
    """Writes variables, constraints and objectives in a random one of many equivalent ways."""

    def __init__(self, m, rng):
        self.m, self.rng, self.names, self.count = m, rng, iter(rng.permutation(NAMES)), 0

    def chance(self, probability):
        return self.rng.random() < probability

    def factor(self, probability=0.4):
        return float(self.rng.uniform(0.2, 5)) if self.chance(probability) else 1.0

    def variable(self, *sets, low=None, high=None, rescaled=0.4):
        """A function from an index to a multiple of a new variable. The bounds are for that multiple."""
        unit = self.factor(rescaled) * (-1 if self.chance(0.3) else 1)
        bounds = [None if bound is None else bound / unit for bound in (low, high)]
        variable = pyo.Var(*sets, bounds=tuple(bounds if unit > 0 else bounds[::-1]))
        self.m.add_component(str(next(self.names)), variable)
        return (lambda *index: unit * variable[index if len(index) > 1 else index[0]]) if sets else unit * variable

    def relation(self, equal=False):
        """A function that says left >= right, or left == right."""
        scale, form = self.factor(), self.rng.integers(4)

        def relate(left, right):
            left, right = [(left, right), (left - right, 0), (-right, -left), (0, right - left)][form]
            return scale * left == scale * right if equal else scale * left >= scale * right

        return relate

    def add(self, component):
        self.count += 1
        self.m.add_component(f"part{self.count}", component)
        return component

    def for_rows(self, sides, equal=False):
        """The constraint sides(i)[0] >= sides(i)[1] for each row i."""
        m, style = self.m, self.rng.integers(5)
        if style == 0:
            rows, relate = self.add(pyo.ConstraintList()), self.relation(equal)
            for i in m.I:
                rows.add(relate(*sides(i)))
        elif style == 1:
            for part in np.array_split(self.rng.permutation(len(m.I)), 2):
                within = {"within": m.I} if self.chance(0.5) else {}
                self._over(self.add(pyo.Set(initialize=part.tolist(), **within)), sides, equal)
        else:
            self._over(m.I, sides, equal)

    def _over(self, rows, sides, equal):
        relate = self.relation(equal)
        if self.chance(0.3):  # a dict of rows is never traced
            self.add(pyo.Constraint(rows, rule={i: relate(*sides(i)) for i in rows}))
        else:
            self.add(pyo.Constraint(rows, rule=lambda m, i: relate(*sides(i))))

    def minimise(self, value):
        scale = self.factor() * (-1 if self.chance(0.3) else 1)
        how = {"expr": scale * value()} if self.chance(0.3) else {"rule": lambda m: scale * value()}
        self.add(pyo.Objective(sense=pyo.minimize if scale > 0 else pyo.maximize, **how))

    def function(self, kernel):
        """The score of row i without its intercept, and the squared norm."""
        m = self.m
        if kernel:
            a = self.variable(m.I, rescaled=0.15)
            return (
                lambda i: sum(a(k) * m.K[i, k] for k in m.I),
                lambda: sum(a(i) * a(k) * m.K[i, k] for i in m.I for k in m.I),
            )
        w = self.variable(m.J, rescaled=0.15)
        return lambda i: sum(w(j) * m.x[i, j] for j in m.J), lambda: sum(w(j) ** 2 for j in m.J)


def in_kernel(formulation, kernel):
    return svmopt.kernelize(formulation, KERNEL) if kernel else formulation


def classifier(rng, X, y, kernel):
    m = classification_model(X, y, kernel=KERNEL if kernel else None)
    s, kind = Speller(m, rng), rng.choice(["soft_margin", "hinge", "squared_hinge", "least_squares", "nu_svc"])
    b, (score, norm) = s.variable(), s.function(kernel)
    level = s.variable() if kind == "nu_svc" else 1
    if kind == "hinge":
        s.minimise(lambda: 0.5 * norm() + C * sum(maximum(0, 1 - m.y[i] * (score(i) + b)) for i in m.I))
    else:
        xi = s.variable(m.I, low=None if "square" in kind else 0)
        s.for_rows(lambda i: (m.y[i] * (score(i) + b), level - xi(i)), equal=kind == "least_squares")
        losses = {
            "soft_margin": lambda: C * sum(xi(i) for i in m.I),
            "squared_hinge": lambda: C * sum(xi(i) ** 2 for i in m.I),
            "least_squares": lambda: C / 2 * sum(xi(i) ** 2 for i in m.I),
            "nu_svc": lambda: sum(xi(i) for i in m.I) - NU * len(y) * level,
        }
        s.minimise(lambda: 0.5 * norm() + losses[kind]())
    return m, in_kernel(getattr(F, kind), kernel)(X, y, **({"nu": NU} if kind == "nu_svc" else {"C": C}))


def regressor(rng, X, y, kernel):
    y = X[:, 0] + y + 3
    m = regression_model(X, y, kernel=KERNEL if kernel else None)
    s, kind = Speller(m, rng), rng.choice(["two slacks", "abs", "max", "residuals", "nu"])
    (score, norm), b = s.function(kernel), s.variable()
    width = s.variable() if kind == "nu" else EPSILON

    def residual(i):
        return m.y[i] - score(i) - b

    if kind == "max":
        s.minimise(lambda: 0.5 * norm() + C * sum(maximum(0, abs(residual(i)) - width) for i in m.I))
    elif kind == "abs":
        xi = s.variable(m.I, low=0)
        s.for_rows(lambda i: (width + xi(i), abs(residual(i))))
        s.minimise(lambda: 0.5 * norm() + C * sum(xi(i) for i in m.I))
    else:
        error, up, down = residual, s.variable(m.I, low=0), s.variable(m.I, low=0)
        if kind == "residuals":
            error = s.variable(m.I)
            s.for_rows(lambda i: (error(i), residual(i)), equal=True)
        s.for_rows(lambda i: (width + up(i), error(i)))
        s.for_rows(lambda i: (width + down(i), -error(i)))
        price = NU * len(y) if kind == "nu" else 0
        s.minimise(lambda: 0.5 * norm() + C * (sum(up(i) + down(i) for i in m.I) + price * width))
    if kind == "nu":
        return m, in_kernel(F.nu_svr, kernel)(X, y, C=C, nu=NU)
    return m, in_kernel(F.svr, kernel)(X, y, C=C, epsilon=EPSILON)


def one_class(rng, X, y, kernel):
    m = one_class_model(X, kernel=KERNEL if kernel else None)
    s = Speller(m, rng)
    xi, rho, (score, norm) = s.variable(m.I, low=0), s.variable(), s.function(kernel)
    s.for_rows(lambda i: (score(i), rho - xi(i)))
    s.minimise(lambda: 0.5 * norm() - NU * len(y) * rho + sum(xi(i) for i in m.I))
    return m, in_kernel(F.one_class, kernel)(X, nu=NU)


def many_classes(rng, X, y, kernel):
    y = np.arange(len(y)) % 3
    m = multiclass_model(X, y)
    s, flipped = Speller(m, rng), rng.random() < 0.5
    xi, w, relate = s.variable(m.I), s.variable(*[m.L, m.J][:: 1 - 2 * flipped], rescaled=0.15), s.relation()

    def score(i, c):
        return sum(w(*[c, j][:: 1 - 2 * flipped]) * m.x[i, j] for j in m.J)

    s.add(
        pyo.Constraint(
            m.I, m.L, rule=lambda m, i, c: relate(score(i, m.y[i]) - score(i, c), (0 if m.y[i] == c else 1) - xi(i))
        )
    )
    s.minimise(lambda: 0.5 * sum(entry**2 for entry in _entries(w, m, flipped)) + C * sum(xi(i) for i in m.I))
    return m, F.crammer_singer(X, y, C=C)


def _entries(w, m, flipped):
    return [w(j, c) if flipped else w(c, j) for c in m.L for j in m.J]


def dual(rng, X, y, kernel):
    regression, by_features = rng.random() < 0.4, not kernel and rng.random() < 0.6
    y, own = X[:, 0] + y + 3 if regression else y, KERNEL if kernel else "linear"
    m = (regression_model if regression else classification_model)(X, y, kernel=None if by_features else own)
    s, boxed = Speller(m, rng), rng.random() < 0.5
    parts = [s.variable(m.I, low=0, high=C if boxed else None, rescaled=0.15) for _ in range(1 + regression)]
    for part in () if boxed else parts:
        s.for_rows(lambda i, part=part: (C, part(i)))

    def v(i):
        return parts[0](i) - parts[1](i) if regression else parts[0](i) * m.y[i]

    def square():
        if by_features:
            return sum(sum(v(i) * m.x[i, j] for i in m.I) ** 2 for j in m.J)
        return sum(v(i) * v(k) * m.K[i, k] for i in m.I for k in m.I)

    width = EPSILON if regression else 0
    s.minimise(lambda: square() / 2 - sum(m.y[i] * v(i) - width * sum(part(i) for part in parts) for i in m.I))
    s.add(pyo.Constraint(expr=s.relation(equal=True)(sum(v(i) for i in m.I), 0)))
    return m, F.svr_dual(X, y, C=C, epsilon=EPSILON, kernel=own) if regression else F.kernel_dual(X, y, C=C, kernel=own)


def is_read(family, seed):
    """Whether the respelled model was read. If it was, every quantity must be the built-in's."""
    rng = np.random.default_rng(seed)
    rows, columns = 2 * rng.integers(6, 9), rng.integers(1, 5)
    y = rng.permutation(np.resize([-1.0, 1.0], rows))
    X, new = rng.normal(2, 1, (rows, columns)) + 0.7 * y[:, None], rng.normal(2, 1, (9, columns))
    if family not in (one_class, many_classes) and rng.random() < 0.2:
        X -= X[0]  # a row at the origin shows no coefficient of w
    model, built_in = family(rng, X, y, kernel=rng.random() < 0.35)
    ours, theirs = solve_quietly(model, "piqp"), solve_quietly(built_in, "piqp")
    try:
        values = ours.decision_function(new)
    except svmopt.ModelError as error:
        assert "def decision" in str(error)
        return False
    assert_allclose(values, theirs.decision_function(new), atol=1e-6)
    for name in ("slacks", "margin", "b_interval") + ("alpha", "dual_coef", "support") * bool(theirs.alpha_unique):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name)
    assert list(ours.roles) == list(theirs.roles) and ours.alpha_unique in (None, theirs.alpha_unique)
    K = X @ new.T if ours.w is not None else KERNEL(X, new)
    assert_allclose(K.T @ ours.dual_coef + ours.b, values, atol=1e-6)
    assert ours._fit.part("contradiction") is None
    return True


@pytest.mark.parametrize("family", [classifier, regressor, one_class, many_classes, dual])
def test_a_respelled_model_is_the_built_in_or_is_refused(family):
    read = [is_read(family, seed) for seed in range(20)]
    assert sum(read) >= 15  # refusing everything would pass too


@pytest.mark.parametrize(("family", "seed"), [(regressor, 77), (classifier, 30), (one_class, 39)])
def test_untraced_losses_on_subsets_and_rescaled_kernel_coefficients(family, seed):
    assert is_read(family, seed)
