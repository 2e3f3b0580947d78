"""Lay a model's outline out for the terminal or for a paper."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import pyomo.environ as pyo

from svmopt import kernels, solvers
from svmopt.compiler.assembly import compile_model
from svmopt.display.miniature import miniature
from svmopt.display.notation import Notation
from svmopt.display.outline import Line, Outline
from svmopt.display.tex import Tex
from svmopt.errors import SvmoptError
from svmopt.kernels.gram import Gram
from svmopt.modelling.dataset import column_names, dataset_of
from svmopt.modelling.lazy import check_model
from svmopt.modelling.params import ArrayParam

_TEXT_WIDTH = 80
_TEX_WIDTH = 46  # in visible characters: about what an article's line leaves for one formula
_NOUNS = {"I": "row", "J": "feature", "L": "class"}


class _Page(str):
    """A string that a prompt shows as it would print."""

    __repr__ = str.__str__


def _wrapped(chunks: Iterable[str], limit: int, width: Callable[[str], int] = len, gap: str = " ") -> list[str]:
    lines: list[str] = []
    for chunk in chunks:
        if lines and width(lines[-1]) + width(chunk) < limit:
            lines[-1] += gap + chunk
        else:
            lines.append(chunk)
    return lines


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _values(notation: Notation) -> list[str]:
    scalars = (param for param in notation.params.values() if not param.is_indexed())
    return [f"{notation.symbol(p.name)} = {notation.value(pyo.value(p, exception=False))}" for p in scalars]


def _grams(notation: Notation) -> list[tuple[str, Gram]]:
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
    small = miniature(model)
    try:
        program = compile_model(small).program
        kind = f"{'convex' if program.negative_eigenvalue is None else 'nonconvex'} {program.kind}"
        if program.integer.any():
            kind = f"{program.kind}, with a {kind.split()[0]} relaxation"
        able = ", ".join(solvers.able(program)) or "none that is installed"
    except SvmoptError as refusal:
        return f"unknown. {refusal}", "none"
    if len(program.maxima):
        kind += ", once each max or abs is a variable"
    return kind + ("" if small is model else f" (judged on {len(small.I):,} of the rows)"), able


def _legend(notation: Notation) -> list[str]:
    model, lines = notation.model, []
    for index, letters in notation.sets.values():
        name = notation.set_name(index)
        line = f"{', '.join(letters)} in {name}: {_counted(len(index.members), _NOUNS.get(name, 'member'))}"
        if name == "J" and (names := column_names(model)):
            shown = _wrapped(map(repr, names), _TEXT_WIDTH - len(line), gap=", ")
            line += " " + notation.listed(shown[:1], len(shown))
        lines.append(line + " of phi(X)" * (name == "J" and _has_basis(model)))
    lines += _wrapped(_values(notation), _TEXT_WIDTH, gap=", ")
    return lines + [notation.words(f"{name}: {_kernel_name(gram.kernel)}") for name, gram in _grams(notation)]


def describe(model: Any) -> str:
    """The model as compact maths, with its sizes, its class and the solvers that can take it."""
    check_model(model)
    notation = Notation(model)
    outline = Outline(model, notation)

    def laid_out(line: Line) -> list[str]:
        name = f"{notation.words(line.name)}: " * bool(line.name)
        first, *rest = _wrapped([*line.chunks, *[f"  {line.scope}"] * bool(line.scope)], _TEXT_WIDTH)
        return [name + first, *(" " * (len(name) + 2) + part for part in rest)]

    size = _counted(sum(map(len, outline.variables)), "variable")
    names = notation.words(", ".join(variable.name for variable in outline.variables))
    kind, able = _class_and_solvers(model)
    sections = [("minimise" if low else "maximise", laid_out(line)) for low, line in outline.objectives]
    sections += [
        ("subject to", [text for line in outline.conditions for text in laid_out(line)]),
        ("where", _legend(notation) + [notation.words(note) for note in outline.notes]),
        ("size", [f"{size} ({names}), {_counted(outline.rows, 'constraint')}"]),
        ("class", [notation.words(kind)]),
        ("solvers", [able]),
    ]
    return _Page(
        "\n".join(f"{'' if k else title:<12}{text}" for title, lines in sections for k, text in enumerate(lines))
    )


def _tex_width(text: str) -> int:
    text = re.sub(r"\\sum_\{[^{}]*\}", "SUM", text)
    text = re.sub(r"\\(text|tfrac|frac|Bigl|Bigr|left|right|,)", "", text)
    return len(re.sub(r"[\s{}_^]", "", re.sub(r"\\[A-Za-z]+", "x", text))) + text.count(r"\text")


def _kernel_formula(tex: Tex, name: str, gram: Gram) -> str:
    kernel, dot = gram.kernel, r"x_i^\top x_k"
    gamma = tex.value(getattr(kernel, "gamma", None) or 1 / gram.X.shape[1])
    offset = getattr(kernel, "coef0", 0)
    affine = rf"{gamma}\, {dot}" + f" {'-' if offset < 0 else '+'} {tex.value(abs(offset))}" * bool(offset)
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
    check_model(model)
    tex = Tex(model)
    outline = Outline(model, tex)

    def laid_out(line: Line, limit: int = _TEX_WIDTH) -> list[str]:
        scope = line.scope + tex.words(" (fixed)") * (line.name == "fixed")
        first, *rest = _wrapped([*line.chunks, *[rf"\qquad {scope}"] * bool(scope)], limit, _tex_width)
        return [first, *(rf"\quad {{}} {part}" for part in rest)]

    unknowns = ", ".join(tex.symbol(variable.name) for variable in outline.variables)
    under = f"_{{{unknowns}}}" * (0 < _tex_width(unknowns) <= 16)
    sections = [((r"\min" if low else r"\max") + under, laid_out(line)) for low, line in outline.objectives]
    sections.append((r"\text{s.t.}", [text for line in outline.conditions for text in laid_out(line)]))
    named = [(tex.set_name(index), len(index.members)) for index, _ in tex.sets.values()]
    facts = [f"|{name}| = {size}" for name, size in named if not name.startswith(r"\{")] + _values(tex)
    facts = _wrapped(facts, _TEX_WIDTH, _tex_width, gap=r",\quad ")
    facts += [_kernel_formula(tex, name, gram) for name, gram in _grams(tex)]
    facts += [r"x_i \text{ stands for } \phi(x_i)"] * _has_basis(model)
    facts += [letter + tex.words(f" is the multiplier of {name}") for name, letter in tex.multipliers.items()]
    sections.append((r"\text{where}", facts + [tex.words(note) for note in outline.notes]))
    rows = [
        "  " + (rf"{title} \quad " if k == 0 else "") + f"& {text}"
        for title, lines in sections
        for k, text in enumerate(lines)
    ]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def latex(model: Any) -> str:
    """The model as a displayed formula, to paste into a document that uses amsmath."""
    return _Page(f"\\begin{{equation*}}\n{_aligned(model)}\n\\end{{equation*}}")


def model_for_jupyter(model: Any) -> str:
    return f"$$\n{_aligned(model)}\n$$"
