"""svmopt solvers"""

from svmopt.cli.options import Json
from svmopt.cli.output import print_json, print_table


def solvers(as_json: Json = False) -> None:
    """List the solvers, what each takes, and how to get any that is missing."""
    from svmopt.solvers import SOLVERS, through_pyomo

    found = [(name, solver.takes, solver.missing()) for name, solver in SOLVERS.items()]
    advice = "no ipopt executable was found (install conda-forge's ipopt, or run idaes get-extensions)"
    found.append(("pyomo:ipopt", "the model itself, through Pyomo", None if through_pyomo.find("ipopt") else advice))
    if as_json:
        print_json([{"name": name, "takes": takes, "missing": reason} for name, takes, reason in found])
        return
    labels = {name: solver.label for name, solver in SOLVERS.items() if not solver.missing()}
    rows = [(labels.get(name, name), "no" if reason else "yes", takes) for name, takes, reason in found]
    print_table(["solver", "ready", "takes"], rows)
    print("\nauto chooses by the model's structure. pyomo:NAME is any solver that Pyomo knows.")
    for name, _, reason in found:
        if reason:
            print(f"{name}: {reason}.")
