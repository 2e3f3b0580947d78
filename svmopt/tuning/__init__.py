"""Cross-validation, and solves along a path of C."""

from svmopt.tuning.leave_out import leave_one_out
from svmopt.tuning.outcome import Tuning
from svmopt.tuning.path import path_over_C
from svmopt.tuning.selection import tune

__all__ = ["Tuning", "leave_one_out", "path_over_C", "tune"]
