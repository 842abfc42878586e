"""Fields of dataclasses whose value is costly and seldom wanted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

Value = TypeVar("Value")
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class _Pending:
    find: Callable[[], Any]


def later(find: Callable[[], Value]) -> Value:
    """Stands for `find()` in a `deferrable` field, which calls it when first read."""
    return cast(Value, _Pending(find))


def deferrable(*names: str) -> Callable[[Class], Class]:
    """Let these fields of a dataclass be given `later`."""

    def with_properties(cls: Class) -> Class:
        for name in names:
            setattr(cls, name, _property(name))
        return cls

    return with_properties


def _property(name: str) -> property:
    def read(instance: Any) -> Any:
        if isinstance(value := vars(instance)[name], _Pending):
            value = vars(instance)[name] = value.find()
        return value

    return property(read, lambda instance, value: vars(instance).update({name: value}))
