"""Whether a solution is optimal, or a program has no optimum, judged without trusting any solver."""
