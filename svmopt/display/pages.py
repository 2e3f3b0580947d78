"""svmopt.describe and svmopt.latex: a model laid out for the terminal or for a paper."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import pyomo.environ as pyo

from svmopt import kernels, solvers
from svmopt.compiler.assembly import compile_model
from svmopt.display.model_lines import Line, ModelLines
from svmopt.display.notation import Notation
from svmopt.display.tex import Tex
from svmopt.errors import SvmoptError
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import column_names, dataset_of
from svmopt.modelling.lazy import check_model
from svmopt.modelling.params import ArrayParam

_TEXT_WIDTH = 80
_TEX_WIDTH = 46  # in visible characters: about what an article's line leaves for one formula
_SUBSCRIPT_WIDTH = 16  # the longest list of variables that is written under min or max
_NOUNS = {"I": "row", "J": "feature", "L": "class"}


class _Page(str):
    """A string that a prompt shows as it would print."""

    __repr__ = str.__str__


def _wrapped(chunks: Iterable[str], limit: int, width: Callable[[str], int] = len, gap: str = " ") -> list[str]:
    """Join the chunks into lines that are narrower than `limit`. A chunk is never split."""
    lines: list[str] = []
    for chunk in chunks:
        if lines and width(lines[-1]) + width(chunk) < limit:
            lines[-1] += gap + chunk
        else:
            lines.append(chunk)
    return lines


def _titled(sections: list[tuple[str, list[str]]]) -> list[tuple[str, str]]:
    """Each line with its section's title, which is blank after the section's first line."""
    return [("" if k else title, text) for title, lines in sections for k, text in enumerate(lines)]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _values(notation: Notation) -> list[str]:
    """Each scalar param in use, as name = value."""
    scalars = (param for param in notation.params.values() if not param.is_indexed())
    return [f"{notation.symbol(p.name)} = {notation.value(pyo.value(p, exception=False))}" for p in scalars]


def _grams(notation: Notation) -> list[tuple[str, Gram]]:
    """The name and the kernel matrix of each param in use that holds one."""
    arrays = (param for param in notation.params.values() if isinstance(param, ArrayParam))
    return [(param.name, param.source.values) for param in arrays if isinstance(param.source.values, Gram)]


def _kernel_name(kernel: kernels.Kernel) -> str:
    if isinstance(kernel, kernels.Function):
        return f"the function {getattr(kernel.function, '__name__', type(kernel.function).__name__)}"
    return repr(kernel)


def _has_basis(model: Any) -> bool:
    dataset = dataset_of(model)
    return dataset is not None and dataset.phi is not None


def _class_and_solvers(model: Any) -> tuple[str, str]:
    try:
        program = compile_model(model).program
        convexity = "convex" if program.negative_eigenvalue is None else "nonconvex"
        kind = (
            f"{program.kind}, with a {convexity} relaxation" if program.integer.any() else f"{convexity} {program.kind}"
        )
        able = ", ".join(solvers.able(program)) or "none that is installed"
    except SvmoptError as refusal:
        return f"unknown. {refusal}", "none"
    if len(program.maxima):
        kind += ", once each max or abs is a variable"
    return kind, able


def _legend(notation: Notation) -> list[str]:
    """The lines under "where": the index sets, the scalar params and the kernels."""
    model, lines = notation.model, []
    for index, letters in notation.sets.values():
        name = notation.set_name(index)
        line = f"{', '.join(letters)} in {name}: {_counted(len(index.members), _NOUNS.get(name, 'member'))}"
        if name == "J" and (names := column_names(model)):
            shown = _wrapped(map(repr, names), _TEXT_WIDTH - len(line), gap=", ")
            line += " " + notation.listed(shown[:1], len(shown))
        lines.append(f"{line} of phi(X)" if name == "J" and _has_basis(model) else line)
    lines += _wrapped(_values(notation), _TEXT_WIDTH, gap=", ")
    return lines + [notation.words(f"{name}: {_kernel_name(gram.kernel)}") for name, gram in _grams(notation)]


def describe(model: Any) -> str:
    """A model as compact maths, with its sizes, its class and the solvers that can take it.

    Parameters
    ----------
    model : pyomo.environ.ConcreteModel
        It is read as it stands now, with any edits, and is not changed.

    Returns
    -------
    str
        Plain text. If svmopt cannot solve the model, the line for its class says why.

    Raises
    ------
    ModelError
        If `model` is not a Pyomo model.
    """
    check_model(model)
    notation = Notation(model)
    stated = ModelLines(model, notation)

    def laid_out(line: Line) -> list[str]:
        name = f"{notation.words(line.name)}: " if line.name else ""
        first, *rest = _wrapped([*line.chunks, f"  {line.scope}"] if line.scope else line.chunks, _TEXT_WIDTH)
        return [name + first, *(" " * (len(name) + 2) + part for part in rest)]

    size = _counted(sum(map(len, stated.variables)), "variable")
    names = notation.words(", ".join(variable.name for variable in stated.variables))
    kind, able = _class_and_solvers(model)
    sections = [("minimise" if minimises else "maximise", laid_out(line)) for minimises, line in stated.objectives]
    sections += [
        ("subject to", [text for line in stated.conditions for text in laid_out(line)]),
        ("where", _legend(notation) + [notation.words(note) for note in stated.notes]),
        ("size", [f"{size} ({names}), {_counted(stated.n_constraints, 'constraint')}"]),
        ("class", [notation.words(kind)]),
        ("solvers", [able]),
    ]
    return _Page("\n".join(f"{title:<12}{text}" for title, text in _titled(sections)))


def _tex_width(text: str) -> int:
    """Roughly how many characters wide the LaTeX is once typeset."""
    text = re.sub(r"\\sum_\{[^{}]*\}", "SUM", text)
    text = re.sub(r"\\(text|tfrac|frac|Bigl|Bigr|left|right|,)", "", text)
    return len(re.sub(r"[\s{}_^]", "", re.sub(r"\\[A-Za-z]+", "x", text))) + text.count(r"\text")


def _kernel_formula(tex: Tex, name: str, gram: Gram) -> str:
    kernel, dot = gram.kernel, r"x_i^\top x_k"
    gamma = tex.value(getattr(kernel, "gamma", None) or 1 / gram.X.shape[1])
    offset = getattr(kernel, "coef0", 0)
    affine = rf"{gamma}\, {dot}"
    if offset:
        affine += f" {'-' if offset < 0 else '+'} {tex.value(abs(offset))}"
    formulas = {
        kernels.Linear: dot,
        kernels.Polynomial: f"({affine})^{{{getattr(kernel, 'degree', 1)}}}",
        kernels.Sigmoid: rf"\tanh({affine})",
        kernels.RBF: rf"\exp(-{gamma}\, \|x_i - x_k\|^2)",
    }
    if type(kernel) not in formulas:
        return tex.symbol(name) + tex.words(f" from {_kernel_name(kernel)}")
    return f"{tex.symbol(name)}_{{ik}} = {formulas[type(kernel)]}"


def _aligned(model: Any) -> str:
    """The model as an aligned environment."""
    check_model(model)
    tex = Tex(model)
    stated = ModelLines(model, tex)

    def laid_out(line: Line) -> list[str]:
        scope = line.scope + tex.words(" (fixed)") if line.name == "fixed" else line.scope
        first, *rest = _wrapped([*line.chunks, rf"\qquad {scope}"] if scope else line.chunks, _TEX_WIDTH, _tex_width)
        return [first, *(rf"\quad {{}} {part}" for part in rest)]

    unknowns = ", ".join(tex.symbol(variable.name) for variable in stated.variables)
    under = f"_{{{unknowns}}}" if 0 < _tex_width(unknowns) <= _SUBSCRIPT_WIDTH else ""
    sections = [((r"\min" if minimises else r"\max") + under, laid_out(line)) for minimises, line in stated.objectives]
    sections.append((r"\text{s.t.}", [text for line in stated.conditions for text in laid_out(line)]))
    named = [(tex.set_name(index), len(index.members)) for index, _ in tex.sets.values()]
    facts = [f"|{name}| = {size}" for name, size in named if not name.startswith(r"\{")] + _values(tex)
    facts = _wrapped(facts, _TEX_WIDTH, _tex_width, gap=r",\quad ")
    facts += [_kernel_formula(tex, name, gram) for name, gram in _grams(tex)]
    if _has_basis(model):
        facts.append(r"x_i \text{ stands for } \phi(x_i)")
    facts += [letter + tex.words(f" is the multiplier of {name}") for name, letter in tex.multipliers.items()]
    sections.append((r"\text{where}", facts + [tex.words(note) for note in stated.notes]))
    rows = [rf"  {title} \quad & {text}" if title else f"  & {text}" for title, text in _titled(sections)]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def latex(model: Any) -> str:
    """A model as a displayed formula, to paste into a document that uses amsmath.

    Parameters
    ----------
    model : pyomo.environ.ConcreteModel
        It is read as it stands now, with any edits, and is not changed.

    Returns
    -------
    str
        An equation* environment.

    Raises
    ------
    ModelError
        If `model` is not a Pyomo model.
    """
    return _Page(f"\\begin{{equation*}}\n{_aligned(model)}\n\\end{{equation*}}")


def model_for_jupyter(model: Any) -> str:
    """The model as LaTeX that a notebook typesets."""
    return f"$$\n{_aligned(model)}\n$$"
