"""Cross-validation, and solves along a path of C."""

from svmopt.tuning.selection import Tuning, path_over_C, tune

__all__ = ["Tuning", "path_over_C", "tune"]
