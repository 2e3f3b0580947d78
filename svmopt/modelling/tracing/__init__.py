"""From a rule to its template: the rule runs on symbolic indices, once for each outcome of its conditions.

tracer.py runs it, with the stand-ins of symbols.py, loops.py, components.py, tables.py, frames.py and functions.py.
paths.py goes through the outcomes, and merging.py joins their results. bytecode.py and agreement.py hold the checks.
"""
