"""Why a rule is not traced, and what its author can do about it."""


class Untraceable(Exception):
    """The rule must run on concrete indices. The message gives the reason and then the cure."""

    def __init__(self, reason: str, cure: str) -> None:
        super().__init__(f"{reason}; {cure}")


PRECOMPUTE = "compute that outside the rule, as an array, a Param or a Set, and read it at the index"
USE_SUM = "write the loop as sum(... for i in S if ...)"
