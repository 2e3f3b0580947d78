"""Terms as LaTeX, in the part of amsmath that pdflatex, MathJax and KaTeX all read."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from svmopt.display.notation import Level, Notation, Piece, Scope
from svmopt.modelling.terms import Index

_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu"),
    *("nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
    *("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega"),
)
_SYMBOLS = {name: f"\\{name}" for name in _GREEK}
_SYMBOLS |= {"lam": r"\lambda", "eps": r"\varepsilon", "epsilon": r"\varepsilon"}
_MULTIPLIERS = ("alpha", "beta", "mu", "eta", "theta", "sigma", "tau", "omega")

# MathJax reads no commands inside \text, so what needs one is written in maths mode.
_ESCAPES = {character: f"\\{character}" for character in "_&%$#{}"}
_ESCAPES |= {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", '"': "{''}", "°": r"{}^\circ{}"}
_ESCAPES |= {character: f"{{{character}}}" for character in "<>|"} | {"µ": r"{\mu}"}
for _name in _GREEK:
    _case = "CAPITAL" if _name[0].isupper() else "SMALL"
    _ESCAPES[unicodedata.lookup(f"GREEK {_case} LETTER {_name.replace('mbd', 'md')}")] = f"{{\\{_name}}}"
_PLAIN = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěŁłŃńŇňŐőŒœŘřŚśŞşŠšŮůŰűŹ-ž]")  # what pdflatex's fonts have


class Tex(Notation):
    """The notation in LaTeX. Users' names are escaped, and those of Greek letters become the letters."""

    SIGNS: ClassVar[Mapping[str, str]] = {
        "<=": r"\le", ">=": r"\ge", "==": "=", "...": r"\dots", "in": r"\in", "*": r"\cdot", " ": r"\, ",
        "{": r"\{", "}": r"\}", "inf": r"\infty", "1/2": r"\tfrac{1}{2}", "all": r"\forall ", "for": "",
    }  # fmt: skip

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        link = getattr(model, "dual_link", None)
        spare = (f"\\{name}" for name in _MULTIPLIERS if model.component(name) is None)
        # A derived dual's variables carry their constraints' names, where a paper would use letters.
        self.multipliers: dict[str, str] = dict(zip(link.multipliers if link else (), spare, strict=False))
        self._owners: dict[str, str] = {}

    def words(self, text: str) -> str:
        parts = []
        for plain, run in itertools.groupby(text, lambda c: c not in _ESCAPES and bool(_PLAIN.match(c))):
            if plain:
                parts.append(f"\\text{{{''.join(run)}}}")
            else:
                parts += [_ESCAPES.get(c, f"\\text{{[U+{ord(c):04X}]}}") for c in run]
        return "".join(parts)

    def _quoted(self, text: str) -> str:
        return self.words(text)

    def member(self, value: Any, over: Any = None) -> str:
        return re.sub(r"^\\text\{(\d+)\}$", r"\1", super().member(value, over))

    def symbol(self, name: str) -> str:
        stem = name.removesuffix("_star")
        symbol = stem if re.fullmatch("[A-Za-z]", stem) else _SYMBOLS.get(stem)
        symbol = self.multipliers.get(stem, symbol)
        if symbol and stem != name:
            symbol += "^*"
        if symbol and self._owners.setdefault(symbol, name) == name:  # eps and epsilon must differ
            return symbol
        return f"{{{self.words(name)}}}"

    def _subscripted(self, symbol: str, indices: Sequence[str]) -> Piece:
        separator = "" if all(len(index) == 1 and index.isalpha() for index in indices) else ","
        text = f"{symbol}_{{{separator.join(indices)}}}" if indices else symbol
        return Piece(text, Level.POWER if symbol.endswith("^*") else Level.ATOM)

    def _bracketed(self, text: str) -> str:
        return rf"\Bigl({text}\Bigr)" if r"\sum" in text or r"\frac" in text else f"({text})"

    def _digits(self, value: float) -> Piece:
        mantissa, _, exponent = f"{value:.6g}".partition("e")
        if not exponent:
            return Piece(mantissa)
        power = f"10^{{{int(exponent)}}}"
        return Piece(power if mantissa == "1" else rf"{mantissa} \cdot {power}", Level.PRODUCT)

    def ranging(self, indices: Sequence[Index], scope: Scope) -> str:
        return r",\ ".join(
            rf"{', '.join(scope[index] for index in group)} \in {name}"
            for name, group in itertools.groupby(indices, self.set_name)
        )

    def _summed(self, indices: Sequence[Index], scope: Scope) -> str:
        groups = itertools.groupby(indices, self.set_name)
        return " ".join(rf"\sum_{{{self.ranging(list(group), scope)}}}" for _, group in groups)

    def _fraction(self, top: Piece, bottom: Piece) -> Piece:
        if r"\sum" in top.text:
            return Piece(rf"\frac{{1}}{{{bottom.text}}} {self._at_least(top, Level.OPEN)}", Level.OPEN)
        return Piece(rf"\frac{{{top.text}}}{{{bottom.text}}}", Level.PRODUCT)

    def _power(self, base: Piece, exponent: Piece) -> Piece:
        return Piece(f"{self._at_least(base, Level.ATOM)}^{{{exponent.text}}}", Level.POWER)

    def _call(self, function: str, arguments: Sequence[str]) -> Piece:
        inside = ", ".join(arguments)
        if function == "abs":
            return Piece(rf"\left|{inside}\right|")
        if function == "sqrt":
            return Piece(rf"\sqrt{{{inside}}}", Level.POWER)
        known = function in ("max", "min", "exp", "log", "sin", "cos", "tan", "tanh")
        return Piece((f"\\{function}" if known else self.words(function)) + self._bracketed(inside))
