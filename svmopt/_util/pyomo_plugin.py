"""Make `pyo.SolverFactory("svmopt")` work, whichever of Pyomo and svmopt is imported first.

Pyomo has no entry point for solvers, and svmopt must not import it only to register one: loading a saved model
and predicting needs no Pyomo. So the registration waits for Pyomo's own import.
"""

import importlib.util
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from svmopt._util.hooks import call_hook

_FACTORY_MODULE = "pyomo.opt.base.solvers"


def register_solver() -> None:
    """Register now if Pyomo is loaded, and otherwise as soon as it is."""
    if _FACTORY_MODULE in sys.modules:
        _register(sys.modules[_FACTORY_MODULE])
    else:
        sys.meta_path.insert(0, _AfterImport())


def _register(module: ModuleType) -> None:
    doc = "Certified LPs, QPs and cone programs, through svmopt.solve"
    module.SolverFactory.register("svmopt", doc)(lambda **options: call_hook("pyomo_solver", options))


class _AfterImport(MetaPathFinder):
    """Lets Python load the factory's module as usual, then registers the solver in it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _FACTORY_MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register(module)

        spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]
