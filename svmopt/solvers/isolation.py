"""Run a native solver in a child process, which a deadline or Ctrl-C can stop at any moment."""

import math
import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from svmopt.program.program import Program, Solution
from svmopt.solvers.interface import Settings, Solver

_GRACE = 1.0  # seconds for a solver with a clock to hand back its best point


def in_child_process(solver: Solver, program: Program, settings: Settings) -> Solution:
    """solver.solve(program, settings), in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="svmopt-") as folder:
        # The pickles pass between two of our own processes, in a folder that only this user can open.
        exchange = Path(folder, "exchange")
        ends_at = time.time() + settings.seconds_left
        exchange.write_bytes(pickle.dumps((solver, replace(program), settings, ends_at)))
        grace = _GRACE if solver.has_clock else 0.0
        timeout = settings.seconds_left + grace if math.isfinite(settings.deadline) else None
        command = [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()", str(exchange)]
        try:  # subprocess.run kills the child on a timeout and on KeyboardInterrupt
            finished = subprocess.run(command, timeout=timeout, stderr=subprocess.PIPE, text=True)
        except subprocess.TimeoutExpired:
            return replace(program.start(), claim="stopped at the time limit", timed_out=True)
        if finished.returncode != 0:
            raise RuntimeError(f"its process ended with code {finished.returncode}. {finished.stderr[-300:]}")
        answer: Solution | Exception = pickle.loads(exchange.read_bytes())
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve() -> None:
    """The child's side: read the job from the file named on the command line, and write the answer over it."""
    exchange = Path(sys.argv[1])
    solver, program, settings, ends_at = pickle.loads(exchange.read_bytes())
    try:
        answer = solver.solve(program, replace(settings, deadline=time.monotonic() + ends_at - time.time()))
    except Exception as error:
        answer = error
    exchange.write_bytes(pickle.dumps(answer))
