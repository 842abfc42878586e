"""Whether deaths come from a register, for a model of waves that was not told.

A register finds a death at a wave that the living may miss. Read as an interview, that death may
lie anywhere in its gap, and survivors who miss the last wave add no time at risk. Both overstate
mortality.
"""

import itertools
from dataclasses import replace

import numpy as np

from sojourn.data.exact_entries import dated_entries
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.panel import Panel
from sojourn.errors import DataError
from sojourn.notes import CAUTION, Note, option
from sojourn.wording import quoted

_EVIDENCE = 2.0  # the log-likelihood ratio at which deaths are taken to be from a register
_LONGEST = 400  # steps; longer gaps are not examined
_FEW = 10


def with_register(panel: Panel, scheme: Scheme) -> Intervals:
    """The usable visits, with any `exact_entry` and `followed_until` that they call for."""
    final = tuple(itertools.compress(scheme.states, scheme.absorbing))
    try:
        kept = Intervals.of(panel, scheme)
    except DataError as uneven:
        try:  # only the deaths may be off the grid
            dated = Intervals.of(panel, replace(scheme, exact_entry=final))
        except DataError:
            raise uneven from None
        if not dated.absorbed.any():
            raise
        return _to_last_wave(panel, dated, "fall between waves")
    if not final or not (scheme.rounds or (kept.gaps > 1).any()):
        return kept
    exact = dated_entries(replace(kept, wave=None))[0] if scheme.rounds else ()
    why = "fall between waves" if exact else "are found at waves that the living miss"
    exact = exact or tuple(s for s in final if _evidence(kept, scheme.states.index(s)) > _EVIDENCE)
    if not exact:
        return kept
    return _to_last_wave(panel, Intervals.of(panel, replace(scheme, exact_entry=exact)), why)


def _evidence(kept: Intervals, state: int) -> float:
    """The log-likelihood ratio, register against interview, of the gaps that end in a state.

    An interview after n steps finds an entry in any of them. A register finds one in step n
    whenever the next interview is no sooner.
    """
    size, steps = len(kept.scheme.states), kept.gaps.astype(int)
    first, last = kept.codes[kept.begin], kept.codes[kept.begin + 1]
    used = (first >= 0) & (last >= 0) & ~kept.absorbed[kept.begin] & (steps <= _LONGEST)
    first, last, steps = first[used], last[used], steps[used]
    if not used.any():
        return 0.0
    counts = np.bincount(first * size + last, None, size**2).reshape(size, size)
    counts = counts + np.diag(np.bincount(first, steps - 1, size) + 1e-9)
    matrix, longest = counts / counts.sum(axis=1, keepdims=True), int(steps.max())
    powers = np.array(list(itertools.accumulate([matrix] * longest, np.matmul)))
    total = 0.0
    for origin in np.unique(first[last == state]):
        lives = (first == origin) & ~kept.scheme.absorbing[last]
        if lives.sum() < _FEW:
            continue
        surviving = np.maximum(powers[:, origin] @ ~kept.scheme.absorbing, 0.05)
        due = (np.bincount(steps[lives] - 1, None, longest) + 1 / longest) / surviving
        entered = powers[:, origin, state]
        by_register = np.cumsum(due[::-1])[::-1] * np.maximum(np.diff(entered, prepend=0.0), 1e-12)
        ratios = by_register / by_register.sum() * (due @ entered) / (due * entered)
        # No one death decides it.
        total += np.log(ratios).clip(-1, 1)[steps[(first == origin) & (last == state)] - 1].sum()
    return total


def _to_last_wave(panel: Panel, kept: Intervals, why: str) -> Intervals:
    """Survivors who only missed the last waves were alive then, or the register would say."""
    scheme = kept.scheme
    text = f"Entries to {quoted(scheme.exact_entry)} {why}, so each is taken as known to its step."
    remedy = "If they are from interviews, give ", option("exact_entry", []), "."
    notes = [Note(text, remedy=remedy)]
    lasts, lives = kept.lasts[~kept.absorbed[kept.lasts]], ~kept.absorbed[kept.begin + 1]
    if scheme.followed_until is None and len(lasts) and lives.any():
        end = float(kept.panel.times[~kept.absorbed].max())
        left = np.floor((end - kept.panel.times[lasts]) / kept.waves.step + 0.02)
        missed = np.maximum(kept.gaps[lives] - np.quantile(kept.gaps[lives], 0.1), 0.0)
        # The odds of missing an inner wave are the mean number missed in a row at the end.
        inner = int((np.diff(kept.begin[lives]) == 1).sum())
        has_odds = inner >= _FEW and not scheme.rounds
        usual = 1.2 * missed.sum() / inner if has_odds else 1.5 * missed.mean()
        # Records that end sooner than missed waves explain have dropped out, or began apart.
        usual += 3 * missed.std() / np.sqrt(len(lasts))
        if 0 < left.mean() <= usual and kept.after_the_living.sum() < _FEW:
            kept = Intervals.of(panel, replace(scheme, followed_until=end))
            notes.append(Note(f"Deaths are taken to be known until the last wave, at {end:g}."))
        elif left.any() and missed.any():
            remedy = "If their deaths would be known, give ", option("followed_until"), "."
            text = "The records of {count} end before the last wave, and count only that far."
            notes.append(Note(text, CAUTION, int((left > 0).sum()), "survivor", remedy=remedy))
    return replace(kept, notes=(*kept.notes, *notes))
