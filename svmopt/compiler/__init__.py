"""From a Pyomo model to a program of arrays."""
