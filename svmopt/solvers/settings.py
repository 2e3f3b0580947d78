from svmopt.solvers.interface import Settings as Settings  # TEMP
