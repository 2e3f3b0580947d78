"""The letters of indices. A subset shares the letters of the set that it lies in, so rows are always i, k, l."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyomo.core.base.set import SetDifference, SetIntersection, SetOperator, SetProduct

from svmopt.modelling.members import factor_sets, width_of
from svmopt.modelling.terms import Index

Scope = Mapping[Index, tuple[str, ...]]  # one letter for each index, or several if its members are tuples

_LETTERS = {"I": "ikl", "J": "jpq", "L": "cd"}
_SPARE_LETTERS = "rstuvhgnefo"


def enclosing_sets(over: Any) -> list[Any]:
    """For each place of a set's members, the outermost set that the model says it lies in."""
    if isinstance(over, SetProduct):
        return [outer for factor in factor_sets(over) for outer in enclosing_sets(factor)]
    if isinstance(over, SetOperator):
        operands = list(over.subsets(expand_all_set_operators=True))
        first, *others = map(enclosing_sets, operands)
        agree = all(list(map(id, other)) == list(map(id, first)) for other in others)
        return first if agree or isinstance(over, SetDifference | SetIntersection) else [over]
    domain = getattr(over, "domain", None)
    if domain is None or domain is over or not domain.isfinite():
        return [over]
    return enclosing_sets(domain)


def is_subset(index: Index) -> bool:
    """Whether the index's letters alone do not say which set it runs over."""
    return width_of(index.members) > 1 or enclosing_sets(index.over)[0] is not index.over


class Letters:
    """Hands out letters. A letter, once given to a set, stands for that set throughout."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.sets: dict[Any, tuple[Index, list[str]]] = {}  # each set in use, and the letters that are its own
        self._given: dict[Any, list[str]] = {}
        self._taken = set(taken)

    def bind(self, indices: Sequence[Index], scope: Scope) -> Scope:
        """`scope`, with letters for each index that no enclosing index has."""
        bound = dict(scope)
        for index in indices:
            bound[index] = ()
            for key, name in self._places(index):
                letters, used = self._given.setdefault(key, []), {*itertools.chain(*bound.values())}
                if used.issuperset(letters):
                    letters.append(next(letter for letter in _candidates(name) if letter not in self._taken))
                    self._taken.add(letters[-1])
                bound[index] += (next(letter for letter in letters if letter not in used),)
        return bound

    def _places(self, index: Index) -> list[tuple[Any, str]]:
        """For each place of the index's members, the key and the name of the set whose letters it takes."""
        key, outer = index.members if index.over is None else id(index.over), enclosing_sets(index.over)
        if not is_subset(index):
            self.sets.setdefault(key, (index, self._given.setdefault(key, [])))
            return [(key, getattr(index.over, "local_name", ""))]
        self.sets.setdefault(key, (index, []))
        if len(outer) != width_of(index.members):
            return [((key, place), "") for place in range(width_of(index.members))]
        return [place for one in outer for place in self._places(Index(one, range(len(one))))]


def _candidates(set_name: str) -> Iterator[str]:
    yield from _LETTERS.get(set_name, "")
    if len(set_name) == 1 and set_name.isascii() and set_name.lower() not in "ijkl":
        yield set_name.lower()
    yield from _SPARE_LETTERS
    yield from ("r" + "'" * count for count in itertools.count(1))
