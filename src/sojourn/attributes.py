"""Keeping what only sojourn's own modules use out of a user's completions."""

from typing import ClassVar


class HidesInternals:
    """Each class names, in `_internal`, its attributes that are not for users."""

    _internal: ClassVar[str] = ""

    @classmethod
    def _hidden(cls) -> set[str]:
        return {name for own in cls.__mro__ for name in vars(own).get("_internal", "").split()}

    def __dir__(self) -> list[str]:
        return sorted(set(super().__dir__()) - self._hidden())
