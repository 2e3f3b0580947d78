"""Models as maths, and results as tables. Everything is read from the model as it stands now."""

from svmopt.display.notebook import report_html, result_html
from svmopt.display.pages import describe, latex, model_for_jupyter

__all__ = ["describe", "latex", "model_for_jupyter", "report_html", "result_html"]
