"""What solvers see: a program of arrays, and its solution."""
