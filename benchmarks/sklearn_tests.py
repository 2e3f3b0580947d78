"""Run scikit-learn's own test_svm.py and test_sparse.py, from the installed package, on svmopt's estimators.

    python benchmarks/sklearn_tests.py                  # SVC and SVR are substituted
    python benchmarks/sklearn_tests.py --all-five       # and NuSVC, NuSVR and OneClassSVM

Only the tests that name a substituted estimator are run. Other arguments go to pytest.
"""

import argparse
import inspect
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
import sklearn.svm

import svmopt


class Tally:
    """A pytest plugin that keeps the tests which use these estimators, and groups the failures by function."""

    def __init__(self, names):
        self.pattern = re.compile(rf"\b({'|'.join(names)})\b")
        self.passed, self.failed = 0, defaultdict(list)

    def uses_them(self, item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        classes = [(value if inspect.isclass(value) else type(value)).__name__ for value in parameters]
        source = inspect.getsource(item.function)
        body = re.sub(r'(?s)""".*?"""|#[^\n]*', "", source[source.index("def test_") :])
        return self.pattern.search(" ".join([body, *classes]))

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(self.uses_them, items)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed[report.head_line.partition("[")[0]].append(report.longrepr.reprcrash.message)
        self.passed += report.passed and report.when == "call"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all-five", action="store_true")
    options, rest = parser.parse_known_args()
    names = ["SVC", "SVR", *(["NuSVC", "NuSVR", "OneClassSVM"] if options.all_five else [])]
    for name in names:
        setattr(sklearn.svm, name, getattr(svmopt, name))
    folder, tally = Path(sklearn.svm.__file__).parent / "tests", Tally(names)
    with tempfile.TemporaryDirectory() as empty:  # so that this project's pytest settings do not apply
        (settings := Path(empty, "pytest.ini")).write_text("[pytest]\n")
        quiet = ["-c", str(settings), "-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
        files = [str(folder / name) for name in ("test_svm.py", "test_sparse.py")]
        pytest.main([*files, "--confcutdir", str(folder.parents[1]), *quiet, *rest], plugins=[tally])
    for name, messages in tally.failed.items():
        print(f"{len(messages):3} {name}: {' '.join(messages[0].split())[:150]}")
    failures = sum(map(len, tally.failed.values()))
    print(f"{tally.passed} of {tally.passed + failures} pass, with scikit-learn {sklearn.__version__}")


if __name__ == "__main__":
    main()
