"""svmopt's interior-point solver. solver.py describes the method."""
