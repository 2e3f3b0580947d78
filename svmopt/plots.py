"""Pictures of results and reports. Each draws on the Axes given, or a new one, and returns it.

Colour never works alone: classes and roles also differ in shape, and the palette is Okabe and Ito's.
"""

from svmopt.display.charts import agreement, kkt, path
from svmopt.display.geometry import boundary, tube

__all__ = ["agreement", "boundary", "kkt", "path", "tube"]
