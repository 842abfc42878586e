"""Sets of allowed transitions: reading them, and shorthand for the common ones."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sojourn import limits
from sojourn.arguments import Label, Labels
from sojourn.data.labels import in_order, is_number, label, matching
from sojourn.errors import DataError, ModelError
from sojourn.wording import choices

ARROW = "->"


def parse_transitions(transitions: Any, *, staying: bool = False) -> tuple[str, ...]:
    """Transitions as `from->to`, each once.

    Accepts pairs, a list of strings, or one string with commas. `a<->b` is both ways, and
    `a->b->c` is a chain. `a->a` is refused unless `staying` may be listed.
    """
    if isinstance(transitions, str):
        transitions = [part for part in re.split("[,;\n]", transitions) if part.strip()]
    if not isinstance(transitions, Iterable):
        raise ModelError(f"Transitions should be a list such as ['a->b'], not {transitions!r}.")
    pairs = list(dict.fromkeys(pair for item in transitions for pair in _pairs(item)))
    if not pairs:
        raise ModelError("The list of transitions is empty. Write them as in 'well->ill'.")
    if not staying and (loops := [a for a, b in pairs if a == b]):
        raise ModelError(f"Remove '{loops[0]}->{loops[0]}': staying in a state is always allowed.")
    _check_count(len({state for pair in pairs for state in pair}))
    return tuple(a + ARROW + b for a, b in pairs)


def _check_count(states: int) -> None:
    if states > limits.STATES:
        raise ModelError(f"A model may have {limits.STATES} states at most, not {states:,}.")


def _pairs(item: Any) -> list[tuple[str, str]]:
    if isinstance(item, str):
        parts = re.split("(<->|->)", item)
    elif isinstance(item, Sequence | np.ndarray) and len(item) == 2:
        parts = [item[0], ARROW, item[1]]
    else:
        parts = []
    states = ["" if part is None else label(part) for part in parts[::2]]
    if len(states) < 2 or not all(map(_can_name_a_state, states)):
        raise ModelError(f"Cannot read the transition {item!r}. Write it as in 'well->ill'.")
    pairs = []
    for (a, b), arrow in zip(itertools.pairwise(states), parts[1::2], strict=True):
        pairs += [(a, b)] if arrow == ARROW else [(a, b), (b, a)]
    return pairs


def _can_name_a_state(text: str) -> bool:
    # After a final "<", the arrow would read as one that points both ways.
    return bool(text) and ARROW not in text and not text.endswith("<")


def check_state_names(states: Iterable[str]) -> None:
    """Refuse labels from the data that could not be told apart in `from->to`."""
    if unfit := [state for state in states if not _can_name_a_state(state)]:
        raise DataError(f"A state cannot hold '->' or end in '<', as {unfit[0]!r} does. Rename it.")


def endpoints(transition: str) -> tuple[str, str]:
    origin, _, destination = transition.partition(ARROW)
    return origin, destination


def states_of(transitions: Sequence[str]) -> tuple[str, ...]:
    """Numbers in order; otherwise origins as first listed, then the absorbing states."""
    origins, destinations = zip(*map(endpoints, transitions), strict=True)
    states = tuple(dict.fromkeys(origins + destinations))
    return in_order(states) if all(map(is_number, states)) else states


def edges(transitions: Sequence[str], states: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The positions in `states` of each transition's origin and destination."""
    pairs = [[states.index(s) for s in endpoints(t)] for t in transitions]
    source, target = np.array(pairs, dtype=int).reshape(-1, 2).T
    return source, target


def reachable(allowed: np.ndarray) -> np.ndarray:
    """Whether a path of zero or more allowed transitions leads from each state (row) to each."""
    reach = allowed | np.eye(len(allowed), dtype=bool)
    for state in range(len(reach)):
        reach |= reach[:, state, None] & reach[state]
    return reach


def state_index(state: object, states: Sequence[str]) -> int:
    """The position of a state named in an argument."""
    found = matching(label(state), states)
    if found is None:
        raise ModelError(f"There is no state {label(state)!r}. {choices(label(state), states)}")
    return states.index(found)


def as_labels(states: Any) -> tuple[str, ...]:
    """One state, several or None, as a tuple of labels."""
    if states is None:
        return ()
    several = isinstance(states, Iterable) and not isinstance(states, str)
    return tuple(dict.fromkeys(map(label, states if several else [states])))


def progressive(stages: Labels, *, recovery: bool = False, death: Labels = None) -> list[str]:
    """Transitions from each stage to the next.

    Parameters
    ----------
    stages
        In order.
    recovery
        Whether each stage can also lead back.
    death
        A state that every stage leads to, or several.

    Returns
    -------
    list[str]
        Each as `"from->to"`.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.progressive(["mild", "severe"], recovery=True, death="dead")
    ['mild->severe', 'mild->dead', 'severe->mild', 'severe->dead']
    """
    names = as_labels(stages)
    return [
        stage + ARROW + other
        for i, stage in enumerate(names)
        for other in (*names[max(i - recovery, 0) : i], *names[i + 1 : i + 2], *as_labels(death))
    ]


def illness_death(
    well: Label = "well", ill: Label = "ill", dead: Label = "dead", *, recovery: bool = False
) -> list[str]:
    """The three-state model of illness and death.

    Parameters
    ----------
    well, ill, dead
        The states' labels.
    recovery
        Whether the ill can become well.

    Returns
    -------
    list[str]
        Each as `"from->to"`.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.illness_death()
    ['well->ill', 'well->dead', 'ill->dead']
    """
    return progressive([well, ill], recovery=recovery, death=dead)


def competing_risks(start: Label, causes: Labels) -> list[str]:
    """Transitions from one state to each of several absorbing ones.

    Parameters
    ----------
    start
        The state at risk.
    causes
        The absorbing states.

    Returns
    -------
    list[str]
        Each as `"from->to"`.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.competing_risks("well", ["relapse", "death"])
    ['well->relapse', 'well->death']
    """
    return progressive([start], death=causes)


def all_transitions(states: Labels, absorbing: Labels = None) -> list[str]:
    """Transitions between every two states, both ways.

    Parameters
    ----------
    states
        The states, in order.
    absorbing
        Those of them that are never left.

    Returns
    -------
    list[str]
        Each as `"from->to"`.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.all_transitions(["a", "b"])
    ['a->b', 'b->a']
    """
    names = as_labels(states)
    finals = [names[state_index(name, names)] for name in as_labels(absorbing)]
    _check_count(len(names))
    return [a + ARROW + b for a, b in itertools.permutations(names, 2) if a not in finals]


def censoring_codes(censored: Any) -> dict[str, tuple[str, ...]]:
    """Each code's states. None at all stands for every state that can be left."""
    if not isinstance(censored, Mapping):
        return dict.fromkeys(as_labels(censored), ())
    return {label(code): as_labels(states) for code, states in censored.items()}
