import gc
import importlib.util
import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries and the collected tests are a million objects, which every full garbage collection would visit."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def needs():
    """needs("ipopt") or needs(module="cyipopt") skips a test without that tool, or fails it in CI."""

    def check(program=None, module=None):
        if not (shutil.which(program) if program else importlib.util.find_spec(module)):
            outcome = pytest.fail if os.environ.get("SVMOPT_REQUIRE_TOOLS") else pytest.skip
            outcome(f"{program or module} is not installed; .ci/run shows how to get it")

    return check


@pytest.fixture(scope="session")
def blobs():
    """60 rows of two overlapping classes, labelled -1 and +1."""
    rng = np.random.default_rng(0)
    y = np.repeat([-1, 1], [27, 33])
    return rng.normal(size=(60, 3)) + y[:, None] * [0.9, 0.5, -0.3], y


@pytest.fixture(scope="session")
def line():
    """40 noisy rows of a linear function."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 3))
    return X, X @ [1.0, -2.0, 0.5] + 3 + 0.3 * rng.normal(size=40)
