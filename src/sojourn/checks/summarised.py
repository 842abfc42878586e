"""The base of results that print as their summary."""

from abc import ABC, abstractmethod

from sojourn.summary import Summary


class Summarised(ABC):
    """A dataclass that derives from this needs `repr=False`."""

    @abstractmethod
    def summary(self) -> Summary: ...

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
