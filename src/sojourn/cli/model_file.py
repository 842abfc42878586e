"""A `MultiState` model from a TOML file, whose keys are the arguments of the library."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Any

import sojourn as sj
from sojourn.errors import ModelError
from sojourn.wording import choices

LARGEST = 100_000  # bytes
_DEEPEST = 6
_OF_THE_FIT = ("equal", "fixed", "prior")
_HIDDEN = {"misclassified": "Misclassified", "hidden": "Hidden"}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise ModelError(f"{path} is larger than a model file may be, {LARGEST:,} bytes.")
        settings = tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Cannot read {path} as TOML: {str(error)[:200]}.") from None
    _check_values(settings, "the model", 0)
    return settings


def _check_values(value: Any, place: str, depth: int) -> None:
    if depth > _DEEPEST or not isinstance(value, dict | list | str | int | float):
        raise ModelError(f"In the model file, {place!r} is a date, or is nested too deeply.")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_values(item, key, depth + 1)
    elif isinstance(value, list):
        for item in value:
            _check_values(item, place, depth + 1)


def merged(settings: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """The settings of a file with those of the flags. One that is in both is an error."""
    both = dict(settings)
    for name, value in flags.items():
        if name in both and not (name in _HIDDEN and isinstance(both[name], dict)):
            raise ModelError(f"{name!r} is set both in the model file and by a flag. Keep one.")
        both[name] = merged(both[name], value) if name in both else value
    return both


def constraints_in(settings: dict[str, Any]) -> tuple[list[list[str]], dict[str, Any]]:
    """The groups under `equal`, and the values under `fixed`."""
    equal, fixed = settings.get("equal", []), settings.get("fixed", {})
    groups = equal if isinstance(equal, list) else [equal]
    if all(isinstance(key, str) and "*" not in key for key in groups):
        groups = [groups] if groups else []
    groups = [group if isinstance(group, list) else [group] for group in groups]
    if not (isinstance(fixed, dict) and all(isinstance(k, str) for g in groups for k in g)):
        raise ModelError("equal should list groups of keys, and fixed be a table of values by key.")
    return groups, fixed


def model_from(settings: dict[str, Any]) -> Any:
    """`[misclassified]` or `[hidden]` holds the arguments of the class of that name."""
    arguments = {k: v for k, v in settings.items() if k not in (*_OF_THE_FIT, *_HIDDEN)}
    for section in _HIDDEN.keys() & settings.keys():
        if "hidden" in arguments:
            raise ModelError("Give misclassification errors or hidden outcomes, not both.")
        own = settings[section]
        if section == "hidden" and isinstance(own, dict) and isinstance(own.get("outcomes"), dict):
            own = own | {"outcomes": {s: _outcomes(s, o) for s, o in own["outcomes"].items()}}
        elif section == "hidden" and isinstance(own, dict) and "outcomes" in own:
            own = own | {"outcomes": _outcomes("every state", own["outcomes"])}
        arguments["hidden"] = _built(getattr(sj, _HIDDEN[section]), own, f"[{section}]")
    return _built(sj.MultiState, arguments, "The model", (*_HIDDEN, *_OF_THE_FIT))


def _outcomes(state: str, given: Any) -> list[Any]:
    return [
        item if isinstance(item, str) else _built(sj.Outcome, item, f"The outcome of {state!r}")
        for item in (given if isinstance(given, list) else [given])
    ]


def _built(kind: Any, arguments: Any, place: str, others: tuple[str, ...] = ()) -> Any:
    if not isinstance(arguments, dict):
        raise ModelError(f"{place} should be a table of settings.")
    fields = dataclasses.fields(kind)
    names = list(dict.fromkeys([*(field.name for field in fields), *others]))
    if unknown := [name for name in arguments if name not in names]:
        raise ModelError(
            f"{place} has no setting {unknown[0][:80]!r}. {choices(unknown[0], names)}"
        )
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in arguments:
            raise ModelError(f"{place} needs {field.name!r}.")
    return kind(**arguments)
