"""Text for a person to read."""


class Page(str):
    """A string that a prompt or a notebook shows as it would print."""

    __repr__ = str.__str__
