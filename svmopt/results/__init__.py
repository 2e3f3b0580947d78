"""From a certified solution to the SVM's quantities, its predictions and comparisons."""
