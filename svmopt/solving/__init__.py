"""solve and verify: compile a model, run solvers, and certify their answers."""
