"""Every public name is documented in numpydoc form, and docs/api.md says what the docstrings say."""

import importlib
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

api = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "docs" / "make_api.py")))
PUBLIC = {
    f"{module}.{name}": value for module in api.MODULES for name, value in api.entries(importlib.import_module(module))
}


def documented(docstring, *titles):
    """The names that the given sections list, each with an indented description below it."""
    pieces = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.MULTILINE)
    sections = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    text = "".join(sections.get(title, "") for title in titles)
    headings = re.findall(r"^([\w*][\w*, ]*?)(?: : .*)?\n +\S", text, flags=re.MULTILINE)
    return {name.strip("* ") for heading in headings for name in heading.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_documented(name):
    value = PUBLIC[name]
    docstring = inspect.getdoc(value)
    assert docstring
    signature = api.signature(value)
    if signature is None:
        return
    listed = documented(docstring, "Parameters", "Other Parameters")
    if inspect.isclass(value):  # a dataclass's fields are attributes to those who only receive one
        assert set(signature.parameters) <= listed | documented(docstring, "Attributes")
    elif any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values()):
        assert set(signature.parameters) <= listed
    else:
        assert set(signature.parameters) == listed


def test_the_reference_reaches_methods_and_returned_classes():
    assert {"svmopt.SVC.fit", "svmopt.SavedModel.predict", "svmopt.Tuning", "svmopt.kernels.RBF"} <= set(PUBLIC)


def test_the_page_is_current():
    current = api.PAGE.read_text(encoding="utf-8") == api.page()
    assert current, "Run python docs/make_api.py"
