"""Support vector machines as literal Pyomo models, with interchangeable solvers and certified answers."""

import importlib
from typing import TYPE_CHECKING, Any

from svmopt import _legacy
from svmopt.errors import (
    InfeasibleError,
    InputError,
    ModelError,
    NotSeparableError,
    SolverError,
    SvmoptError,
    SvmoptWarning,
    TooLargeError,
    UnboundedError,
)

if TYPE_CHECKING:
    from svmopt.display.pages import describe, latex
    from svmopt.estimators import SVC, SVR
    from svmopt.io.export import export
    from svmopt.io.model_file import load
    from svmopt.proof.certificate import Certificate
    from svmopt.results.comparison import Report, compare
    from svmopt.results.result import Result
    from svmopt.solving.solve import solve
    from svmopt.solving.verify import verify
    from svmopt.symbolic.dual_model import dualize
    from svmopt.symbolic.kernelization import kernelize
    from svmopt.tuning import path_over_C, tune

# Each name is imported on first use, so that `import svmopt` pays for nothing.
_HOMES = {
    "Certificate": "proof.certificate",
    "Report": "results.comparison",
    "Result": "results.result",
    "compare": "results.comparison",
    "dualize": "symbolic.dual_model",
    "kernelize": "symbolic.kernelization",
    "solve": "solving.solve",
    "SVC": "estimators",
    "SVR": "estimators",
    "describe": "display.pages",
    "latex": "display.pages",
    "export": "io.export",
    "load": "io.model_file",
    "tune": "tuning",
    "path_over_C": "tuning",
    "verify": "solving.verify",
    # Users get these two from `load` and `tune`. They are here so that pickles have a lasting name for them.
    "SavedModel": "io.saved_model",
    "Tuning": "tuning",
}
_legacy.register()

__all__ = [
    "SVC",
    "SVR",
    "Certificate",
    "InfeasibleError",
    "InputError",
    "ModelError",
    "NotSeparableError",
    "Report",
    "Result",
    "SolverError",
    "SvmoptError",
    "SvmoptWarning",
    "TooLargeError",
    "UnboundedError",
    "compare",
    "describe",
    "dualize",
    "export",
    "kernelize",
    "latex",
    "load",
    "path_over_C",
    "solve",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("formulations", "kernels", "modelling", "plots"):
        return importlib.import_module(f"svmopt.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'svmopt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"svmopt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
