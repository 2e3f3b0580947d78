"""From a Pyomo model to a program of arrays, and exact transformations of programs."""
