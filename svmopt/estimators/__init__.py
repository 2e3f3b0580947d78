"""scikit-learn estimators over any formulation and solver."""

from svmopt.estimators.svm import SVC, SVR

__all__ = ["SVC", "SVR"]
