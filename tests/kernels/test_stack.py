"""A stack of Gram matrices acts as its dense matrix does."""

import pickle

import numpy as np
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svmopt.kernels import RBF, Linear, Precomputed
from svmopt.kernels.gram import Gram
from svmopt.kernels.stack import StackedGram

rng = np.random.default_rng(0)
X, Z, M = rng.normal(size=(5, 2)), rng.normal(size=(4, 3)), np.array([[2.0, 1.0], [1.0, 3.0]])


def test_a_stack_is_its_block_diagonal_matrix():
    stack = pickle.loads(pickle.dumps(StackedGram([(Gram(RBF(0.5), X), M), (Gram(Linear(), Z), np.array([[0.5]]))])))
    K = scipy.linalg.block_diag(np.kron(M, rbf_kernel(X, gamma=0.5)), 0.5 * Z @ Z.T)
    rows, columns, V = np.array([13, 0, 7, 7]), np.array([2, 11, 9]), rng.normal(size=(14, 3))
    assert_allclose(stack.dense(), K)
    assert_allclose(stack.diagonal, K.diagonal())
    assert_allclose(stack.block(rows, columns), K[np.ix_(rows, columns)])
    assert_allclose(stack.restricted(rows, float)(slice(1, 3), slice(None)), K[np.ix_(rows[1:3], rows)])
    assert_allclose(stack @ V, K @ V)
    assert_allclose(stack @ V[:, 0], K @ V[:, 0])
    assert_allclose(stack.factor() @ stack.factor().T, K, atol=1e-12)
    assert stack.negative_eigenvalue is None


def test_one_indefinite_part_makes_a_stack_indefinite():
    indefinite = Gram(Precomputed(), np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert StackedGram([(Gram(RBF(), X), M), (indefinite, np.eye(1))]).negative_eigenvalue < 0
