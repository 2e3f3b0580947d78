"""Run a native solver in a child process, which a deadline or Ctrl-C can stop at any moment."""

from __future__ import annotations

import math
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from svmopt.program.program import Program, Solution
from svmopt.solvers.settings import Settings

Solve = Callable[[Program, Settings], Solution]

_GRACE = 1.0  # seconds for a solver that watches the clock itself to hand back its best point


def in_child_process(solve: Solve, program: Program, settings: Settings) -> Solution:
    with tempfile.TemporaryDirectory(prefix="svmopt-") as folder:
        # The pickles pass between two of our own processes, in a folder that only this user can open.
        exchange = Path(folder, "exchange")
        ends_at = time.time() + settings.seconds_left
        exchange.write_bytes(pickle.dumps((solve, replace(program), settings, ends_at)))
        timeout = settings.seconds_left + _GRACE if math.isfinite(settings.deadline) else None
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
    exchange = Path(sys.argv[1])
    solve, program, settings, ends_at = pickle.loads(exchange.read_bytes())
    try:
        answer = solve(program, replace(settings, deadline=time.monotonic() + ends_at - time.time()))
    except Exception as error:
        answer = error
    exchange.write_bytes(pickle.dumps(answer))
