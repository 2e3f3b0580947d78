"""Finds the top-level formulations/ folder when svmopt is imported from a clone.

An installed svmopt holds that folder as a subpackage, which Python prefers to this file.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_spec = PathFinder.find_spec(__name__, [str(Path(__file__).parent.parent)])
assert _spec is not None and _spec.loader is not None
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
