"""A seeded sample of the generated problems of benchmarks/reliability.py, whose truth is known by construction."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import svmopt
from svmopt.compiler.compile import compile_model
from svmopt.proof.certificate import certify
from svmopt.proof.exact.pivoting import solve_exactly
from svmopt.solving.solve import solve_quietly

generated = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "generated.py")))
SEEDS = range(24)
WITH_AN_OPTIMUM = [seed for seed in SEEDS if not isinstance(generated.problem(seed).truth, str)]


@pytest.mark.parametrize("seed", SEEDS)
def test_auto_settles_it_and_no_solver_is_false(seed):
    problem = generated.problem(seed)
    # Along the ray of seed 15 the cost falls by less than its own rounding, which is too little for a verdict.
    assert generated.outcome(problem, "auto") == ("undecided" if seed == 15 else "settled")
    assert generated.outcome(problem, ["tall", "piqp", "clarabel", "ipopt", "highs"][seed % 5]) != "false"


@pytest.mark.parametrize("seed", WITH_AN_OPTIMUM)
def test_exact_pivoting_from_nothing_and_bounds_from_wrong_points(seed):
    problem, rng = generated.problem(seed), np.random.default_rng(seed)
    program = compile_model(generated.model_of(problem)).program
    exact = solve_exactly(program)
    assert float(exact.objective) == pytest.approx(float(problem.truth), rel=1e-12)
    right = exact.rounded(program.start())
    for size in (1e-13, 1e-8, 1e-3, 1.0):
        x, y = (v + size * np.abs(v).max(initial=0) * rng.normal(size=len(v)) for v in (right.x, right.y))
        for wrong in (replace(right, x=x), replace(right, y=y), replace(right, x=x, y=y)):
            assert generated.holds(certify(program, wrong).bounds, exact.objective)


@pytest.mark.parametrize(("seed", "error"), [(6, svmopt.InfeasibleError), (7, svmopt.UnboundedError)])
def test_exact_pivoting_finds_rays(seed, error):
    with pytest.raises(error):
        solve_exactly(compile_model(generated.model_of(generated.problem(seed))).program)


@pytest.mark.parametrize("seed", range(40, 56))
def test_redundant_rows_change_nothing(seed):
    assert generated.outcome(generated.with_redundant_rows(generated.problem(seed), seed), "auto") == "settled"


@pytest.mark.parametrize("seed", range(50, 60))
def test_bounds_and_exact_hold_in_any_units(seed):
    problem = generated.in_other_units(generated.problem(seed), seed)
    if isinstance(problem.truth, str):
        assert generated.outcome(problem, "auto") != "false"
        return
    result = solve_quietly(generated.model_of(problem))
    low, high = result.certificate.bounds
    assert -np.inf < low <= problem.truth <= high < np.inf
    assert result.exact().objective == problem.truth
