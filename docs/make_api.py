"""Write docs/api.md from the docstrings of the public names. Run `python docs/make_api.py`."""

import functools
import importlib
import inspect
import re
from pathlib import Path

from svmopt.io.saved_model import SavedModel
from svmopt.results.exact import ExactResult
from svmopt.sensitivity.derivative import Derivative
from svmopt.sensitivity.paths import ParamPath
from svmopt.tuning.leave_out import LeaveOneOut
from svmopt.tuning.outcome import Tuning

PAGE = Path(__file__).with_name("api.md")
MODULES = ["svmopt", "svmopt.formulations", "svmopt.kernels", "svmopt.modelling", "svmopt.plots"]
RETURNED = [Tuning, SavedModel, ExactResult, Derivative, ParamPath, LeaveOneOut]  # by public functions
PROPERTIES = (property, functools.cached_property)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("svmopt")


def members(cls):
    """The public methods and properties of a class, apart from those of another library or a public base."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        if base is cls or base.__name__ not in getattr(inspect.getmodule(base), "__all__", ()):
            found |= vars(base)
    for name, member in sorted(found.items()):
        member = getattr(cls, name) if isinstance(member, classmethod | staticmethod) else member
        member = getattr(member, "fn", member)  # a method that scikit-learn offers only under some settings
        is_method = inspect.isroutine(member) and is_ours(member)
        if (name == "__call__" or not name.startswith("_")) and (is_method or isinstance(member, PROPERTIES)):
            yield name, member


def entries(module):
    """The name and value of each public function, class, method and property of a module."""
    public = [(name, getattr(module, name)) for name in module.__all__]
    if module.__name__ == "svmopt":
        public += [(cls.__name__, cls) for cls in RETURNED]
    for name, value in public:
        if is_ours(value):  # leaves out the aliases of types
            yield name, value
            if inspect.isclass(value):
                yield from ((f"{name}.{attribute}", member) for attribute, member in members(value))


def signature(value):
    """The signature without annotations or self. None for a property, or a class with another library's."""
    function = value.__init__ if inspect.isclass(value) else value
    if isinstance(value, PROPERTIES) or not is_ours(function):
        return None
    parameters = inspect.signature(function).parameters.values()
    if any(one.name.startswith("_") for one in parameters):  # only svmopt makes instances of this class
        return None
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])


def page():
    parts = ["# API reference", "`python docs/make_api.py` writes this page from the docstrings that `help` shows."]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", inspect.getdoc(module)]
        for name, value in entries(module):
            call = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", f"{name}{signature(value) or ''}")
            parts += [f"{'####' if '.' in name else '###'} {name}", f"```text\n{call}\n\n{inspect.getdoc(value)}\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
