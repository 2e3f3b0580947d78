"""Cross-validation, and solves along a path of C."""

from svmopt.tuning.path import path_over_C
from svmopt.tuning.selection import Tuning, tune

__all__ = ["Tuning", "path_over_C", "tune"]
