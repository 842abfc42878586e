"""Every public name has real types and a numpydoc docstring, and so have its methods."""

import inspect
import re

import pytest

import sojourn as sj

NAMES = {name: getattr(sj, name) for name in sj.__all__ if callable(getattr(sj, name))}
RESULTS = ("Fit", "PooledFit", "Problem", "Report", "TestResult")  # which users do not make


def descendants(kind):
    return [kind, *(own for child in kind.__subclasses__() for own in descendants(child))]


def methods():
    classes = [kind for kind in NAMES.values() if inspect.isclass(kind)] + descendants(sj.Fit)
    found = {}
    for kind in (kind for kind in classes if kind.__module__.startswith("sojourn")):
        hidden = kind._hidden() if hasattr(kind, "_hidden") else ()
        for name, method in inspect.getmembers(kind, inspect.isroutine):
            is_ours = getattr(method, "__module__", None) or ""
            if not name.startswith("_") and name not in hidden and is_ours.startswith("sojourn"):
                found[method.__qualname__] = method
    return found


def arguments(thing):
    if inspect.isclass(thing) and (issubclass(thing, Exception) or thing.__name__ in RESULTS):
        return []
    return [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]


def faults(thing):
    text = inspect.getdoc(thing) or ""
    entries = " ".join(re.findall(r"(?m)^\S.*", text.partition("Parameters\n---")[2]))
    for argument in arguments(thing):
        written = re.sub(r"dtype\[typing.Any\]", "", str(argument.annotation))
        if argument.annotation is argument.empty or re.search(r"\bAny\b", written):
            yield f"{argument.name} has no type"
        if argument.name not in re.findall(r"\w+", entries):
            yield f"{argument.name} is not among the parameters"
    if not text:
        yield "it has no docstring"


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name(name):
    thing = NAMES[name]
    assert list(faults(thing)) == []
    if inspect.isfunction(thing):
        assert re.search("(Returns|Yields)\n---", inspect.getdoc(thing))
    if arguments(thing):
        assert "Examples\n---" in inspect.getdoc(thing)


def test_public_methods():
    assert [(name, fault) for name, own in methods().items() for fault in faults(own)] == []


def test_completion_shows_no_internals():
    fit = sj.MarkovChain().fit([[30, 10], [5, 15]])
    assert {"params", "predict", "summary"} <= set(dir(fit))
    assert not {"dynamics", "lacks", "source"} & set(dir(fit))
