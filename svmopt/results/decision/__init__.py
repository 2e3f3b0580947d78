"""The decision function as data: a tree of arrays that predicts without Pyomo, and how a model's is made."""
