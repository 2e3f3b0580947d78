"""svmopt's decomposition solver. solver.py describes the method."""
