"""From a table's columns to features and a target, in a way that a saved model can repeat."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import Array, require_memory
from svmopt.errors import InputError
from svmopt.io.tables.cells import MISSING_MARKS, Cells, as_text, is_number, listed

_STARTS_AS_NUMBER = re.compile(r"\W*\d")  # also amounts, dates and measures: $5, 3,750, 12 mm
_FEW_VALUES = 20  # more than this, and whole numbers may be amounts, or words may be identifiers


class Column(NamedTuple):
    name: str
    categories: tuple[str, ...] | None = None  # one feature each, or None for a column of numbers
    fill: float | str | None = None  # stands in for a missing cell


@dataclass(frozen=True)
class Encoding:
    columns: tuple[Column, ...]
    missing_marks: tuple[str, ...] = MISSING_MARKS

    @property
    def feature_names(self) -> list[str]:
        return [
            name
            for column in self.columns
            for name in ([f"{column.name}={word}" for word in column.categories or ()] or [column.name])
        ]

    def features(self, cells: Cells, *, advice: str | None = "Correct it, or drop the row.") -> Array:
        """Columns are found by name. With no `advice` to refuse it with, an incomplete row gets a NaN."""
        names = [cells.find(column.name) for column in self.columns]
        if absent := [c.name for c, name in zip(self.columns, names, strict=True) if name is None]:
            raise InputError(f"The data lacks {listed(absent)}, which the model needs. It has {listed(cells.columns)}.")
        if len(set(names)) < len(names):
            raise InputError("The model has columns that differ only in letter case. Spell them as it does.")
        size = len(cells.rows) * len(self.feature_names)
        require_memory(2 * size, "The table of features", "Drop the columns with the most categories.")
        blocks = []
        for column, name in zip(self.columns, map(str, names), strict=True):
            missing = cells.missing(name, self.missing_marks)
            if column.categories is None:
                block = _numbers(cells, name, missing)[:, None]
                block[missing] = np.nan if column.fill is None else column.fill
            else:
                block = _one_hot(cells.words(name), missing, column.categories, column.fill)
            for position in np.flatnonzero(np.isnan(block[:, 0]))[: advice is not None]:
                advice = cells.second_header(position) or advice
                if missing[position]:
                    raise InputError(f"Column {name!r} has no value in row {cells.rows[position]}. {advice}")
                known = listed(column.categories or ())
                raise InputError(f"{cells.place(name, position)}, but the model knows only {known}. {advice}")
            blocks.append(block)
        return np.hstack(blocks)


def _likeness(word: str) -> str:
    """The same for spellings that probably mean one thing."""
    word = " ".join(unicodedata.normalize("NFKC", word).casefold().replace("\0", "").split())
    return as_text(float(word)) if is_number(word) and len(word) < 16 else word.removesuffix(".")


def _one_hot(words: Array, missing: Array, categories: tuple[str, ...], fill: float | str | None) -> Array:
    shared = Counter(map(_likeness, categories))
    alike = {_likeness(word): k for k, word in enumerate(categories) if shared[_likeness(word)] == 1}
    exact = {word: k for k, word in enumerate(categories)}
    code = {word: exact.get(word, alike.get(_likeness(word), -1)) for word in set(words)}
    codes = np.where(missing, -1 if fill is None else exact[str(fill)], [code[word] for word in words])
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(categories)))


def _numbers(cells: Cells, name: str, missing: Array, advice: str = "") -> Array:
    values = cells.numbers(name, missing)
    for position in np.flatnonzero(~np.isfinite(values) & ~missing)[:1]:
        text = unicodedata.normalize("NFKC", as_text(cells.columns[name][position]))
        fix = "Correct it."
        if re.fullmatch(r"[-+]?\d+([., ']\d+)+", text):
            fix, advice = (
                "Add --decimal ',' for a decimal comma, or --thousands with the mark between thousands.",
                "",
            )
        elif re.fullmatch(r"\d+([-/.])\d+\1\d+.*", text):
            fix = "Turn dates into numbers."
        elif header := cells.second_header(position):
            fix = header
        raise InputError(f"{cells.place(name, position)}, which is not a finite number. {fix} {advice}".strip())
    return values


def _distinct(cells: Cells, name: str, missing: Array, exact_text: bool) -> Counter[str]:
    words, first = cells.words(name), dict[str, str]()
    counts = Counter(words[~missing])
    for word, _ in [] if exact_text else counts.most_common():
        if (other := first.setdefault(_likeness(word), word)) != word:
            raise InputError(
                f"{cells.place(name, int(np.argmax(words == word)))} and {other!r} elsewhere. "
                "Spell them alike, or add --exact-text if they do differ."
            )
    return counts


def _is_text(cells: Cells, name: str, missing: Array) -> bool:
    if not np.isnan(cells.numbers(name, missing)[~missing]).all():
        return False
    return not any(map(_STARTS_AS_NUMBER.match, set(cells.words(name)[~missing])))


def option(flag: str, name: str) -> str:
    """An option as it would be typed."""
    return f"{flag} {shlex.quote(name)}"


def learn(
    cells: Cells, names: list[str], marks: tuple[str, ...], *, one_hot: bool, categories: set[str],
    fill: bool, exact_text: bool,
) -> Encoding:  # fmt: skip
    """The named columns' encoding. What the options do not cover is refused in one message."""
    columns, text, gaps = [], [], {}
    for name in names:
        missing, drop = cells.missing(name, marks), option("--drop", name)
        if missing.any():
            gaps[name] = missing
        if name not in categories and not _is_text(cells, name, missing):
            advice = f"Or use {drop}, or {option('--category', name)} if it holds categories."
            values = _numbers(cells, name, missing, advice)
            columns.append(Column(name, None, float(np.median(values[~missing])) if fill else None))
            continue
        counts = _distinct(cells, name, missing, exact_text)
        if name not in categories:
            text.append(name)
            if len(counts) > max(_FEW_VALUES, counts.total() / 2):
                raise InputError(
                    f"Column {name!r} has {len(counts):,} different texts in {counts.total():,} rows, "
                    "like an "
                    f"identifier. Leave it out with {drop}, or encode it with {option('--category', name)}."
                )
        words = tuple(sorted(counts))
        columns.append(Column(name, words, max(words, key=counts.__getitem__) if fill else None))

    problems = []
    if text and not one_hot:
        problems.append(
            f"There is text in {listed(text)}: add --one-hot to encode it, or --drop COLUMN to leave it out."
        )
    if gaps and not fill:
        rows = cells.rows[np.logical_or.reduce(list(gaps.values()))]
        problems.append(
            f"Cells are missing in {listed(gaps, 5)} ({len(rows):,} row{'s' * (len(rows) > 1)}, from row "
            f"{rows[0]}): "
            "add --missing fill or --missing drop."
        )
    if problems:
        raise InputError("\n".join(problems))
    return Encoding(tuple(columns), marks)


def target(cells: Cells, name: str, task: str | None, exact_text: bool) -> tuple[Array, str]:
    """The values of a target that has no missing cell, and the task: as given, or as the values show it."""
    none = np.zeros(len(cells.rows), dtype=bool)
    values, words = cells.numbers(name, none), cells.words(name)
    spellings, numeric = set(words), bool(np.isfinite(values).all())
    whole = numeric and bool((values == np.round(values)).all())
    amounts = sum(bool(_STARTS_AS_NUMBER.match(word)) for word in spellings)
    if task is None and amounts > 2 and not whole:
        task = "regression"
    elif task is None and amounts and not numeric and np.isfinite(values).any():
        _numbers(cells, name, none, "Or add --task classification if it is a label.")
    elif task is None and whole and len(np.unique(values)) > min(_FEW_VALUES, max(len(values) / 2, 3)):
        raise InputError(
            f"The target {name!r} has {len(np.unique(values)):,} different whole numbers, which could be "
            "amounts or "
            "classes. Add --task regression or --task classification."
        )
    if task == "regression":
        return _numbers(cells, name, none, "For classes, use --task classification."), task
    # 007 and True keep their spelling, and so do numbers too long for a float.
    if whole and all(re.match(r"[-+]?(?!0\d)\d", word) for word in spellings) and np.abs(values).max() < 2**53:
        return values.astype(np.int64), "classification"
    counts = _distinct(cells, name, none, exact_text)
    if task is None and len(counts) > max(_FEW_VALUES, len(words) / 2):
        raise InputError(
            f"The target {name!r} has {len(counts):,} different texts in {len(words):,} rows, like an "
            "identifier. "
            "Choose another --target, or add --task classification."
        )
    return words, "classification"
