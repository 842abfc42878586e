"""From each layout of an event history to intervals at risk, refusing what cannot be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import ByLabel, Label, Labels, is_real
from sojourn.data import columns
from sojourn.data.bout_layouts import refuse, state_codes
from sojourn.data.event_times import read_times
from sojourn.data.graph import (
    ARROW,
    as_labels,
    check_state_names,
    edges,
    endpoints,
    state_index,
    states_of,
)
from sojourn.data.labels import case_variants, coded, folded, label, matching, recoded
from sojourn.data.spans import CENSORED, Spans
from sojourn.data.states import StateNames
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, option
from sojourn.wording import quoted

NO_MOVE = ("0", "false", "none", "cens", "censor", "censored")
EventColumns = str | Sequence[str]  # a time that is blank if it never came, or (time, status)


class Timeline(NamedTuple):
    """Intervals in order of subject and time. Those of no length are moves at one time."""

    table: Table
    rows: Spans
    states: tuple[str, ...]
    unit: str | None
    read: tuple[str, ...]  # the columns that are no covariates
    transitions: tuple[str, ...] = ()  # those that the layout allows, if it says
    entered: np.ndarray | None = None  # by subject: when the first stay began, if that is known
    notes: tuple[str, ...] = ()


class Scale(NamedTuple):
    """Where time 0 lies, and the unit."""

    origin: str | float | None
    unit: str | None


def _spans(
    record: np.ndarray,
    codes: np.ndarray,
    times: Sequence[np.ndarray],
    to: np.ndarray,
    row: np.ndarray,
) -> Spans:
    return Spans(record, codes, times[0], times[1], to, np.zeros(len(row)), row)


def _status(table: Table, name: str) -> np.ndarray:
    """Whether the event happened."""
    codes, labels = coded(table.column(name))
    meanings = {"0": 0, "false": 0, "1": 1, "true": 1}
    values = np.array([*(meanings.get(folded(text), -1) for text in labels), -1])[codes]
    remedy = "Write 1 for the event and 0 for censoring."
    if set(labels) == {"1", "2"}:
        remedy = "If it is coded 1 for censoring and 2 for the event, subtract 1."
    refuse(table, values < 0, f"The status {name!r} is not 0 or 1", remedy)
    return np.asarray(values == 1)


def _first_states(table: Table, initial: Label, states: Sequence[str]) -> np.ndarray:
    """From a state, or a column of them."""
    if matching(label(initial), states) or not table.has(str(initial)):
        return np.full(len(table), state_index(initial, states))
    codes, labels = coded(table.column(str(initial)))
    codes = recoded(codes, [matching(name, states) for name in labels], states)
    what = f"{initial!r} is missing or not one of {quoted(states, 12)}"
    refuse(table, codes < 0, what, "Give each subject's first state.")
    return codes.astype(np.int64)


def from_wide(
    table: Table,
    record: np.ndarray,
    transitions: tuple[str, ...],
    events: ByLabel[EventColumns],
    initial: Label | None,
    window: tuple[str | float, str | None],
    scale: Scale,
) -> Timeline:
    """One row a subject. `window` is the entry, and a column with the end of follow-up."""
    repeated = np.bincount(record)[record] > 1
    remedy = "The wide layout has one row a subject. For a row an interval, use sj.EventHistory."
    refuse(table, repeated, "An id is repeated", remedy)
    states, (entry, end) = states_of(transitions), window
    source, target = edges(transitions, states)
    given = _event_columns(events, states, target)
    clocks = [own[0] for own in given.values()] + [n for n in window if isinstance(n, str)]
    values, unit = read_times(table, clocks, *scale)

    times = np.full((len(states), len(table)), np.nan)
    happened = np.zeros(times.shape, dtype=bool)
    for code, (time, *status) in given.items():
        times[code] = values[time]
        happened[code] = _status(table, status[0]) if status else ~np.isnan(values[time])
        what = f"The event {states[code]!r} has no time in {time!r}"
        refuse(table, happened[code] & np.isnan(times[code]), what, "Fill it in.")
        remedy = "Correct it, or the origin. For a state held at time 0, use initial."
        refuse(table, times[code] < 0, f"The time {time!r} is negative", remedy)
    last = np.full(len(table), np.nan) if end is None else values[end]
    what = f"An event comes after the end of follow-up {end!r}"
    refuse(table, np.sum(happened & (times > last), axis=0) > 0, what, "Correct one of them.")

    allowed = np.zeros((len(states),) * 2, dtype=bool)
    allowed[source, target] = True
    first = _first_states(table, states[source[0]] if initial is None else initial, states)
    rows, notes = _walked(table, states, allowed, list(given), first, (times, happened, last))
    rows = rows._replace(record=record[rows.row])
    rows = rows.take(np.argsort(rows.record, kind="stable"))

    if not (isinstance(entry, str) or is_real(entry)):
        raise ModelError(f"entry should be a time or a column, not {entry!r}.")
    begins = values[entry] if isinstance(entry, str) else np.full(len(table), float(entry))
    refuse(table, ~(begins >= 0), "The time of entry is missing or negative", "Correct it.")
    rows = rows.take((rows.stop > begins[rows.row]) | (begins[rows.row] == 0))
    entered = np.zeros(len(table))
    entered[rows.record[::-1]] = rows.start[::-1]
    rows = rows._replace(start=np.maximum(rows.start, begins[rows.row]))
    read = tuple(name for own in given.values() for name in own)
    return Timeline(table, rows, states, unit, read, transitions, entered, notes)


def _event_columns(
    events: ByLabel[EventColumns], states: tuple[str, ...], targets: np.ndarray
) -> dict[int, tuple[str, ...]]:
    example = "{'dead': ('time', 'status')}"
    if not isinstance(events, Mapping):
        raise ModelError(f"Give the columns of each state that can be entered, as in {example}.")
    given = {}
    for state, own in events.items():
        names = tuple(own) if isinstance(own, list | tuple) else (own,)
        if len(names) not in (1, 2) or not all(isinstance(name, str) for name in names):
            raise ModelError(f"Give {state!r} a column of times, or two columns as in {example}.")
        if (code := state_index(state, states)) not in targets:
            raise ModelError(f"No transition leads to {state!r}. Add one, or remove its columns.")
        given[code] = tuple(map(str, names))
    if absent := [states[code] for code in np.unique(targets) if code not in given]:
        raise ModelError(f"Give the columns that say when {quoted(absent)} was entered.")
    return given


def _walked(
    table: Table,
    states: tuple[str, ...],
    allowed: np.ndarray,
    listed: list[int],
    first: np.ndarray,
    seen: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[Spans, tuple[str, ...]]:
    """Each subject moves to the earliest event among the exits of their state, again and again."""
    absorbing, (times, happened, last) = np.sum(allowed, axis=1) == 0, seen
    order = np.array(sorted(listed, key=lambda code: bool(absorbing[code])))
    state, now = first.copy(), np.zeros(len(first))
    visited = np.arange(len(states))[:, None] == first
    unwatched, pieces = np.zeros(len(first), dtype=bool), []
    who = np.flatnonzero(~absorbing[state])
    if not len(who):
        raise DataError("Every subject begins in a state that is never left.")
    while len(who):
        cells = np.ix_(order, who)
        exits = allowed[state[who]].T[order] & ~visited[cells]
        candidates = exits & (times[cells] >= now[who])
        moves = np.where(candidates & happened[cells], times[cells], np.inf)
        ends = np.where(candidates & ~happened[cells], times[cells], np.inf).min(axis=0)
        ends, when, to = np.fmin(ends, last[who]), moves.min(axis=0), order[moves.argmin(axis=0)]
        moved = np.isfinite(when)
        unwatched[who[moved & (ends < when)]] = True
        blank = ~moved & np.isinf(ends) & (exits & np.isnan(times[cells])).any(axis=0)
        remedy = f"Give each event a time and a status, or the last contact as {option('end')}."
        refuse(table.take(who), blank, "Nothing says when follow-up ended", remedy)

        stop = np.where(moved, when, np.where(np.isinf(ends), now[who], ends))
        pieces.append(_spans(who, state[who], (now[who], stop), np.where(moved, to, CENSORED), who))
        who, to = who[moved], to[moved]
        state[who], now[who], visited[to, who] = to, when[moved], True
        who = who[~absorbing[to]]

    if (lost := happened[absorbing].any(axis=0) & ~absorbing[state]).any():
        row = int(lost.argmax())
        origin, end = state[row], int((happened[:, row] & absorbing).argmax())
        remedy = f"Add the transition '{states[origin]}{ARROW}{states[end]}'."
        if allowed[origin, end]:
            remedy = f"It is dated before the entry to {states[origin]!r}. Correct the times."
        what = f"The event {states[end]!r} cannot be reached from {states[origin]!r}"
        refuse(table, lost & (state == origin) & happened[end], what, remedy)

    found = [(unwatched, "Kept {count} that came after another exit was censored.")]
    for code in listed:
        text = f"Did not use {{count}} of {states[code]!r} from a state with no such exit."
        found.append((happened[code] & ~visited[code], text))
    notes = tuple(
        Note(text, count=rows.sum(), unit="event", where=table.where(rows))
        for rows, text in found
        if rows.any()
    )
    return Spans(*map(np.concatenate, zip(*pieces, strict=True))), notes


class Counting(NamedTuple):
    """The columns of the counting-process layout, as passed to `EventHistory`."""

    start: str | float | None
    stop: str
    event: str
    state: str | None
    initial: Label
    censored: Labels


def from_counting(table: Table, record: np.ndarray, layout: Counting, scale: Scale) -> Timeline:
    """One row an interval, which ends in its event."""
    start, stop, unit = _intervals(table, record, layout, scale)
    order = _in_order(record, start, stop)
    source, record, start, stop = table.take(order), record[order], start[order], stop[order]
    opens = np.diff(record, prepend=-1) != 0

    if layout.state is not None:
        held, known = state_codes(source, layout.state, ())
        refuse(source, held < 0, f"{layout.state!r} is missing", "Give the state in each row.")
    elif isinstance(layout.initial, str) and _is_column(source, layout):
        held, known = state_codes(source, layout.initial, ())
        refuse(source, opens & (held < 0), f"{layout.initial!r} is missing", "Fill it in.")
    else:
        held, known = np.zeros(len(source), dtype=np.int64), (label(layout.initial),)
    to, entered = _moves(source, layout, known, held)
    states = tuple(dict.fromkeys(known + entered))
    if variants := case_variants(states):
        raise DataError(f"{quoted(variants)} differ only in letter case. Spell each state one way.")
    check_state_names(states)
    to = recoded(to, entered, states).astype(np.int64)

    notes: tuple[str, ...] = ()
    if layout.state is None:
        _refuse_unused_states(source, opens, layout, entered)
        known_here = np.where(opens, held, np.roll(to, 1))
        held = known_here[np.maximum.accumulate(np.where(known_here >= 0, np.arange(len(to)), 0))]
    elif not isinstance(layout.start, str) and (stays := (to == held) & np.roll(opens, -1)).any():
        # (from, to, time) rows often end as from -> from.
        text = "Took {count} from a state to itself as the end of follow-up."
        notes, to = (Note(text, count=stays.sum(), unit="last row"),), np.where(stays, -1, to)
    rows = _spans(record, held.astype(np.int64), (start, stop), to, order)
    _check_path(table, rows, states)
    read = tuple(
        n for n in (layout.start, layout.stop, layout.event, layout.state) if isinstance(n, str)
    )
    return Timeline(table, *_by_first_appearance(rows, states), unit, read, notes=notes)


def _is_column(table: Table, layout: Counting) -> bool:
    """Whether `initial` names a column. One that is called "entry" usually holds times."""
    return layout.initial != "entry" and str(layout.initial) in table.names


def _intervals(
    table: Table, record: np.ndarray, layout: Counting, scale: Scale
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """With no column of starts, a row begins where the one before it stopped."""
    start = layout.start
    if isinstance(start, str) and not table.has(start):
        raise DataError(
            f"There is no column {start!r}. Name the column of starts, or give "
            f"{option('start', 0)} if follow-up begins at 0 and each row follows the last."
        )
    if not (start is None or isinstance(start, str) or is_real(start)):
        raise ModelError(f"start should be a column or a time, not {start!r}.")
    names = [name for name in (start, layout.stop) if isinstance(name, str)]
    values, unit = read_times(table, names, *scale)
    for name, times in values.items():
        refuse(table, np.isnan(times), f"{name!r} is missing", "Fill it in.")
    stop = values[layout.stop]
    if isinstance(start, str):
        begins = values[start]
    else:
        order, begins = np.lexsort((stop, record)), np.empty(len(stop))
        opens = np.diff(record[order], prepend=-1) != 0
        begins[order] = np.where(opens, start or 0.0, np.roll(stop[order], 1))
    refuse(table, stop < begins, "An interval stops before it starts", "Correct the times.")
    return begins, stop, unit


def _in_order(record: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Rows of no length keep the order of the file."""
    step = np.diff(record)
    if ((step > 0) | ((step == 0) & (np.diff(start) > 0))).all():
        return np.arange(len(record))
    return np.lexsort((stop, start, record))


def _moves(
    table: Table, layout: Counting, known: tuple[str, ...], held: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's event, as a position in the states that are entered, or -1; and those states."""
    codes, labels = coded(table.column(layout.event))
    if len(labels) > limits.STATES:
        raise DataError(
            f"Column {layout.event!r} has more than {limits.STATES} distinct values, the limit on "
            "states. Name the column that holds the state entered."
        )
    if layout.censored is not None:
        given = [matching(name, labels) or name for name in as_labels(layout.censored)]
        if unused := [name for name in labels if folded(name) in NO_MOVE[2:] and name not in given]:
            raise DataError(
                f"{layout.event!r} has {quoted(unused)}, which would be a state. Add it to "
                f"{option('censored')}."
            )
        if (absent := [n for n in given if n not in labels]) and set(absent) - {"0"}:
            raise DataError(f"{layout.event!r} is never {quoted(absent)}. It has {quoted(labels)}.")
        entered = tuple(name for name in labels if name not in given)
        return recoded(codes, labels, entered), entered

    entered = tuple(name for name in labels if folded(name) not in NO_MOVE)
    if set(labels) == {"1", "2"} and layout.state is None and (codes >= 0).all():
        raise DataError(
            f"{layout.event!r} is coded 1 and 2, and nobody is censored. If 1 means censoring, "
            f"give {option('censored', 1)}; if both are events, give {option('censored', 0)}."
        )
    for word in set(labels).difference(entered).intersection(known):
        what = f"{word!r} is a state, so the event {word!r} may or may not be a move"
        remedy = f"Say which value means censoring with {option('censored')}."
        refuse(table, (codes == labels.index(word)) & (held != known.index(word)), what, remedy)
    return recoded(codes, labels, entered), entered


def _refuse_unused_states(
    table: Table, opens: np.ndarray, layout: Counting, entered: tuple[str, ...]
) -> None:
    """A column that shows subjects beginning in different states must not be passed over."""
    for name in ("state", "from", "istate"):
        if table.has(name) and name not in (layout.event, layout.initial):
            codes, labels = table.coded(name)
            if set(labels) & set(entered) and len(np.unique(codes[opens])) > 1:
                raise DataError(
                    f"Column {name!r} shows that subjects begin in different states. Give "
                    f"{option('state', name)}, or rename the column if it means something else."
                )


def _check_path(table: Table, rows: Spans, states: tuple[str, ...]) -> None:
    """Refuse intervals that no one subject could have had."""
    later = np.diff(rows.record, prepend=-1) == 0
    if (overlaps := np.flatnonzero(later & (rows.start < np.roll(rows.stop, 1)))).size:
        pair = np.sort(rows.row[overlaps[0] - 1 : overlaps[0] + 1])
        more = f" There are {len(overlaps):,} such pairs." if len(overlaps) > 1 else ""
        raise DataError(
            f"Two intervals overlap at {table.where(pair)}.{more} A subject is in one state at a "
            "time. Correct the times; with a row for each possible transition, use from_long."
        )
    source = table.take(rows.row)
    if (again := rows.destination == rows.codes).any():
        name = states[rows.codes[again.argmax()]]
        remedy = f"Number the recurrences, as in '{name} 1' and '{name} 2', or mark it as censored."
        refuse(source, again, f"The event {name!r} is the state already held", remedy)
    before = np.roll(np.where(rows.destination >= 0, rows.destination, rows.codes), 1)
    if (jumps := rows.touching & (before != rows.codes)).any():
        first = jumps.argmax()
        what = (
            f"The state is {states[rows.codes[first]]!r}, though the row before leaves the "
            f"subject in {states[before[first]]!r},"
        )
        refuse(source, jumps, what, "Correct the state, or that row's event.")


def _by_first_appearance(rows: Spans, states: tuple[str, ...]) -> tuple[Spans, tuple[str, ...]]:
    """States in the order that they first appear, and then those that are never left."""
    seen = pd.unique(np.column_stack([rows.codes, rows.destination]).ravel())
    left = np.bincount(rows.codes[rows.destination >= 0], minlength=len(states)) > 0
    left[rows.codes[0]] = True
    order = tuple(states[code] for code in sorted(seen[seen >= 0], key=lambda c: not left[c]))
    codes, to = (recoded(c, states, order).astype(np.int64) for c in (rows.codes, rows.destination))
    return rows._replace(codes=codes, destination=to), order


LONG_COLUMNS = (  # as written by mstate's msprep, and by Stata's msset
    ("from", "to", "Tstart", "Tstop", "status"),
    ("_from", "_to", "_start", "_stop", "_status"),
)


def from_long(
    table: Table,
    record: np.ndarray,
    given: Sequence[str | None],
    scale: Scale,
) -> Timeline:
    """One row for each transition that an interval is at risk of."""
    usual = max(LONG_COLUMNS, key=lambda layout: sum(map(table.has, layout)))
    read = tuple(own or name for own, name in zip(given, usual, strict=True))
    (source, sources), (target, targets) = (state_codes(table, name, ()) for name in read[:2])
    refuse(table, (source < 0) | (target < 0), "A state is missing", "Fill it in.")
    pairs = np.unique(source.astype(np.int64) * len(targets) + target)
    moves = [sources[k // len(targets)] + ARROW + targets[k % len(targets)] for k in pairs]
    states = states_of(moves)
    source, target = recoded(source, sources, states), recoded(target, targets, states)
    happened = _status(table, read[4])
    start, stop, unit = _intervals(
        table, record, Counting(read[2], read[3], read[4], None, "", None), scale
    )

    keys = pd.DataFrame({"record": record, "state": source, "start": start, "stop": stop})
    stay = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    first = np.unique(stay, return_index=True)[1]
    exits = np.bincount(edges(moves, states)[0], minlength=len(states))
    distinct = ~pd.Index(stay * len(states) + target).duplicated()
    uneven = (np.bincount(stay, distinct)[stay] != exits[source]) | ~distinct
    what = "An interval does not have one row for each exit from its state"
    refuse(table, uneven, what, "Give all the rows of the long layout, each once.")
    what = "An interval ends in two transitions"
    refuse(table, np.bincount(stay, happened)[stay] > 1, what, "Only one status can be 1.")

    to = np.full(len(first), CENSORED)
    to[stay[happened]] = target[happened]
    rows = _spans(
        record[first], source[first].astype(np.int64), (start[first], stop[first]), to, first
    )
    rows = rows.take(_in_order(rows.record, rows.start, rows.stop))
    _check_path(table, rows, states)
    others = np.setdiff1d(np.arange(len(table)), first, assume_unique=True)
    table = replace(table, twins=np.array([first[stay[others]], others]) if len(others) else None)
    return Timeline(table, rows, states, unit, (*read, "trans", "_trans"), tuple(moves))


def named(timeline: Timeline, names: StateNames) -> Timeline:
    """With the states renamed, and in the order given. A list names those numbered from 1."""
    if names is None:
        return timeline
    old, rows = timeline.states, timeline.rows
    if isinstance(names, Mapping):
        given = {matching(label(code), old): label(name) for code, name in names.items()}
    else:
        are_names = any(matching(name, old) for name in as_labels(names))
        numbered = enumerate(as_labels(names), 1)
        given = {matching(name if are_names else str(k), old): name for k, name in numbered}
    given.pop(None, None)
    new = [given.get(state, state) for state in old]
    if not given or len(set(new)) < len(new):
        raise ModelError(
            f"{option('state_names')} should give each of {quoted(old, 12)} its own name."
        )
    check_state_names(new)
    first = [s for code, s in enumerate(old) if s not in given and code not in rows.destination]
    states = tuple(dict.fromkeys([*first, *given.values(), *new]))
    codes, to = (recoded(c, new, states).astype(np.int64) for c in (rows.codes, rows.destination))
    moves = (ARROW.join(new[old.index(s)] for s in endpoints(t)) for t in timeline.transitions)
    return timeline._replace(
        rows=rows._replace(codes=codes, destination=to), states=states, transitions=tuple(moves)
    )


def subjects(table: Table, id: str | None) -> tuple[Table, np.ndarray, pd.Index]:
    """The table with its id, each row's subject, and their names. With no id, rows are subjects."""
    if not len(table):
        raise DataError("The data have no rows.")
    if id is None:
        table, id = table.with_new("subject", np.arange(1, len(table) + 1))
    table = replace(table, id=table.resolve(id))
    record, names = columns.groups(table, id)
    refuse(table, record < 0, f"{id!r} is missing", "Say whose row each is.")
    return table, record, names
