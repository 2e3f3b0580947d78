"""The compiled loops do not depend on Numba's cache."""

import os
import subprocess
import sys


def test_loops_run_when_numba_has_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    # Numba may then use only NUMBA_CACHE_DIR, which not even root can create beneath a file.
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    script = (
        "from svmopt.solvers.smo import pairs, search\nprint(pairs.positive(2.0, 1.0), pairs.positive.stats.cache_path)"
    )
    found = subprocess.run([sys.executable, "-c", script], env=os.environ | nowhere, capture_output=True, text=True)
    assert found.stdout == "2.0 None\n", found.stderr
