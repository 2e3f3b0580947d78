"""The choice of working sets among the active variables."""

import numpy as np

from svmopt._util.arrays import Array
from svmopt.solvers.smo import loops
from svmopt.solvers.smo.subset import Subset

_MOST_STRATA = 32


class WorkingSets:
    """Working sets of the `active` variables.

    A set can only move if, for each equality, it has variables that push both ways. So the variables are divided into
    *strata*: one for each large group, one for each coupling row, and one for the rest. Each stratum gives its worst
    violators in both directions. A variable of a small group brings along the best partners in that group.
    """

    def __init__(self, active: Subset) -> None:
        self.active = active
        count = active.group_count
        members = np.bincount(active.groups, minlength=count + 1)
        is_large = members * _MOST_STRATA > len(active.u)
        is_large[count] = False
        in_large = is_large[active.groups]
        self.in_small = np.flatnonzero(~in_large & (active.groups < count))
        strata, exchanged = np.where(in_large, np.cumsum(is_large)[active.groups], 0), np.zeros(len(active.u), bool)
        if active.E is not None:
            lengths = np.diff(active.E.indptr)
            coupled = np.flatnonzero((lengths > 0) & ~in_large)
            entries = active.E.indptr[coupled] + np.random.default_rng(0).integers(lengths[coupled])
            strata[coupled] = is_large.sum() + 1 + active.E.indices[entries] % _MOST_STRATA
            exchanged[coupled] = active.E.data[entries] < 0
        self.strata, self.members = 2 * strata + exchanged, np.bincount(strata)

    def next(self, reduced_costs: Array, kept: Array, size: int) -> Array:
        """The positions of the next set, of about `size`, sorted by group. It includes those in `kept`."""
        active = self.active
        wanted = (size - len(kept)) / (1 + len(self.in_small) / len(active.u))
        shares = np.sqrt(self.members)  # a compromise between equal quotas and proportional ones
        quotas = np.ceil(wanted / 2 * shares / shares.sum()).astype(int)
        chosen = np.zeros(len(active.u) + 1, dtype=bool)  # the last entry takes the -1 of an unfilled place
        chosen[kept] = True
        arrays = (active.u, reduced_costs, active.lower, active.upper)
        chosen[loops.worst_violators(*arrays, self.strata, quotas, chosen)] = True
        chosen = chosen[:-1]
        if len(self.in_small):
            chosen[self._partners(chosen, reduced_costs)] = True
        return active.by_group(np.flatnonzero(chosen))

    def _partners(self, chosen: Array, reduced_costs: Array) -> Array:
        """In each small group that has a chosen variable, the best one to rise and the best one to fall."""
        active = self.active
        is_wanted = np.zeros(active.group_count + 1, dtype=bool)
        is_wanted[active.groups[chosen]] = True
        members = self.in_small[is_wanted[active.groups[self.in_small]]]
        partners = []
        for sign, bound in ((1, active.upper), (-1, active.lower)):
            able = members[active.u[members] != bound[members]]
            able = able[np.argsort(sign * reduced_costs[able])]
            partners.append(able[np.unique(active.groups[able], return_index=True)[1]])
        return np.concatenate(partners)
