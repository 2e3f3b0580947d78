"""Blocks of maths that print as text, show in Jupyter and go into a paper."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from svmopt.display.layout import Sections, tex_block, text_block
from svmopt.display.legend import tex_legend, text_legend
from svmopt.display.notation import Notation
from svmopt.display.row_table import RowTable
from svmopt.display.tex import Tex


class Block(NamedTuple):
    """Statements in the terms of one model, under a heading."""

    heading: str
    model: Any
    sections: Callable[[Notation], Sections]


class WriteUp:
    """A Lagrangian, KKT conditions or a derivation. Print it, show it in Jupyter, or pass it to `svmopt.latex`.

    Attributes
    ----------
    residuals : dict or None
        For KKT conditions with a result, the largest violation of each.
    """

    def __init__(
        self, blocks: Sequence[Block], *, residuals: Mapping[str, float] | None = None, table: RowTable | None = None
    ) -> None:
        self.residuals = residuals
        self._table = table
        # Both are written now, so that later edits of the model do not reach them.
        self._text = list(_written(blocks, Notation))
        self._tex = list(_written(blocks, Tex))

    def __repr__(self) -> str:
        parts = [f"{heading}\n{'-' * len(heading)}\n{block}" if heading else block for heading, block in self._text]
        return "\n\n".join(parts + ([self._table.text()] if self._table else []))

    def latex(self) -> str:
        """The LaTeX: one equation* for each block, which needs only amsmath."""
        blocks = self._tex + ([] if self._table is None else self._table.tex_blocks())
        return "\n\n".join(
            (f"\\noindent\\textbf{{{heading}}}\\nopagebreak\n" if heading else "")
            + f"\\begin{{equation*}}\n{block}\n\\end{{equation*}}"
            for heading, block in blocks
        )

    def _repr_latex_(self) -> str:
        return "\n".join(f"$$\n{block}\n$$" for _, block in self._tex)


def _written(blocks: Sequence[Block], kind: type[Notation]) -> Iterator[tuple[str, str]]:
    """Each block's heading and text. Its legend has only what no earlier block defined."""
    defined: set[str] = set()
    for heading, model, sections_of in blocks:
        notation = kind(model)
        sections = sections_of(notation)
        legend = tex_legend(notation, defined) if isinstance(notation, Tex) else text_legend(notation, defined)
        sections.append((notation.words("where"), legend))
        yield heading, (tex_block if kind is Tex else text_block)(sections)
