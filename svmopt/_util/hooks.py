"""The only calls that go down the table of layers: conveniences, such as result.save, that a lower folder provides."""

import pkgutil
from typing import Any

_PROVIDERS = {
    "save_result": "svmopt.io.saved_result:save_result",
    "result_to_libsvm": "svmopt.io.saved_result:result_to_libsvm",
    "write_libsvm": "svmopt.io.libsvm_model:write_libsvm",
    "model_latex": "svmopt.display.pages:model_for_jupyter",
    "result_html": "svmopt.display.notebook:result_html",
    "report_html": "svmopt.display.notebook:report_html",
    "pyomo_solver": "svmopt.solving.pyomo_solver:PyomoSolver",
}


def call_hook(name: str, *arguments: object) -> Any:
    """Import the function that provides `name`, and call it."""
    return pkgutil.resolve_name(_PROVIDERS[name])(*arguments)
