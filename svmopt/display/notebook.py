"""Results and reports as HTML. pandas escapes the cells."""

import html

import pandas as pd

from svmopt.results.comparison import Report
from svmopt.results.result import Result, optional_fit, summary_of

_MOST_WEIGHTS = 12  # up to this many named weights get a row each


def _without_mathjax(*parts: str) -> str:
    """Wrap HTML in the classes that stop Jupyter's MathJax from reading a $ in a name as maths."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def result_html(result: Result) -> str:
    """A result's summary as a table."""
    lines = list(summary_of(result).items())
    fit = optional_fit(result)
    if (
        fit is not None
        and "w" in dict(lines)
        and result.w is not None
        and result.w.ndim == 1
        and fit.dataset.phi is None
    ):
        names = fit.dataset.feature_names or ()
        if 0 < len(names) <= _MOST_WEIGHTS:
            at = [name for name, _ in lines].index("w")
            lines[at : at + 1] = [(f"w[{name}]", f"{w:.6g}") for name, w in zip(names, result.w, strict=True)]
    return _without_mathjax(pd.DataFrame(lines).to_html(header=False, index=False, border=0))


def report_html(report: Report) -> str:
    """A report's summary, and a table of its runs."""
    formats = {"objective": "{:.10g}".format, "gap": "{:.1e}".format, "d_decision": "{:.1e}".format}
    table = report.to_frame()[["formulation", "solver", "verdict", *formats, "note"]]
    table = table.astype(dict.fromkeys(formats, float))
    return _without_mathjax(
        f"<p><strong>{html.escape(report.summary)}</strong></p>",
        table.to_html(index=False, border=0, na_rep="", formatters=formats),
    )
