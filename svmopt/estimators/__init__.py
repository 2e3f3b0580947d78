"""scikit-learn estimators over any formulation and solver."""

from svmopt.estimators.classifiers import SVC, NuSVC
from svmopt.estimators.outliers import OneClassSVM
from svmopt.estimators.regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
