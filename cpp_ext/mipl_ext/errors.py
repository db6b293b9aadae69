"""What the kernels raise, beside `ValueError` for other bad input and `RuntimeError` for a failing GPU."""


class BagError(ValueError):
    """The first bad bag of a call."""

    def __init__(self, bag: int, cause: str) -> None:
        super().__init__(bag, cause)
        self.bag = bag
        self.cause = cause

    def __str__(self) -> str:
        return f"bag {self.bag} {self.cause}"


class NotCoveredError(NotImplementedError):
    """A sound model that the kernels of a device do not cover. The message is the reason."""
