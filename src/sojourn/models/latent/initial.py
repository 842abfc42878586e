"""The distribution of a first state that is not known: hidden, or censored."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sojourn.arguments import is_real
from sojourn.data.columns import comparable
from sojourn.data.graph import as_labels, state_index
from sojourn.data.intervals import Intervals
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.formulas.expressions import OFFSET, expression
from sojourn.formulas.parsing import parse
from sojourn.models.latent.evidence import Emission, Parameter, category_rows
from sojourn.models.latent.space import Space
from sojourn.wording import listed, quoted

InitialStates = tuple[str, ...] | dict[str, float] | None


class Initial(NamedTuple):
    """Probabilities by state, or the states to estimate them over; they hold at any `origin`."""

    states: InitialStates
    formula: str | None
    origin: float | None = None

    @classmethod
    def read(cls, initial: Any, formula: str | None) -> "Initial":
        """From the user's arguments."""
        if hasattr(initial, "items"):
            initial = {label(state): share for state, share in initial.items()}
            shares = list(initial.values())
            if not all(is_real(p) and p >= 0 for p in shares) or abs(sum(shares) - 1) > 1e-6:
                raise ModelError("Initial probabilities should not be negative, and sum to 1.")
        elif initial is not None and not (initial := as_labels(initial)):
            raise ModelError("initial should name one or more states.")
        read = cls(initial, None if formula is None else parse(formula).text)
        if read.is_fixed and read.columns:
            raise ModelError("With initial_formula, give initial as a list of two or more states.")
        return read

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.states, dict) or len(self.states or ()) == 1

    @property
    def columns(self) -> tuple[str, ...]:
        return parse(self.formula or "~ 1").columns

    def check(self, space: Space) -> None:
        if space.mask(tuple(self.states or ())).sum() < len(self.states or ()):
            raise ModelError("initial names a state twice.")

    def settled(
        self, kept: Intervals, possible: np.ndarray, unsure: np.ndarray, rates: Iterable[str]
    ) -> tuple["Initial", list[str]]:
        """With what was left to the data filled in, and a note.

        The distribution applies to the `unsure` first visits. `possible` has each visit's states,
        and `rates` the rates' formulas.
        """
        names, final, states = kept.scheme.states, kept.scheme.absorbing, self.states
        if states is None and not len(unsure):  # the likelihood has no use for it; other panels may
            if self.columns:
                raise ModelError("Every first state is known, so initial_formula has no effect.")
            shares = possible[kept.firsts].mean(axis=0)
            states = dict(zip(names, (shares / shares.sum()).tolist(), strict=True))
        elif states is None:
            # A final state is a place to start only if a first visit can be nothing else.
            own = possible[unsure]
            candidates = own.any(axis=0) & ~final | own[~(own & ~final).any(axis=1)].any(axis=0)
            states = tuple(itertools.compress(names, candidates if self.origin is None else ~final))
        settled = self._replace(states=states)
        if self.formula is None:
            is_free = len(unsure) and not settled.is_fixed
            formula = self._like_the_rates(kept, unsure, rates) if is_free else "~ 1"
            settled = settled._replace(formula=formula)
        if settled.is_fixed or settled == self:
            return settled, []
        depends = f", given {listed(settled.columns)}" if settled.columns else ""
        return settled, [
            f"The probabilities of starting in {quoted(states)} are estimated{depends}."
        ]

    def _like_the_rates(self, kept: Intervals, unsure: np.ndarray, rates: Iterable[str]) -> str:
        """Every term of the rates that varies at first visits.

        Whatever acts on the rates has acted before entry too. Left out here, a difference in who
        is ill at the start would pass for a difference in who falls ill.
        """
        table, moving, terms = kept.panel.table.take(unsure), kept.clock.advancing, {}

        def varies(name: str) -> bool:
            at_origin = self.origin is not None and name in moving
            return table.has(name) and not at_origin and np.ptp(comparable(table, name)) > 0

        for formula in map(parse, dict.fromkeys(rates)):
            for factors in ([formula.factors[i] for i in term] for term in formula.terms if term):
                if all(varies(name) for factor in factors for name in factor.columns):
                    # A spline of time, or its logarithm, may have no value at entry.
                    texts = [
                        expression(f.columns[0], False).written
                        if set(f.columns) <= set(moving)
                        else f.written
                        for f in factors
                        if not f.text.startswith(f"{OFFSET}(")
                    ]
                    terms[frozenset(texts)] = ":".join(texts)
        return "~ " + (" + ".join(filter(None, terms.values())) or "1")

    def shares(self, space: Space) -> np.ndarray:
        """The fixed probabilities, or 1 for each state whose probability is estimated."""
        if not isinstance(self.states, dict):
            return 1.0 * space.mask(self.states or ())
        shares = np.zeros(len(space.states))
        shares[[state_index(s, space.states) for s in self.states]] = list(self.states.values())
        return np.asarray(shares / shares.sum())

    def equations(self, space: Space) -> dict[int, str]:
        """The predictor of each estimated state. The first, the base, has none of its own."""
        states = [] if self.is_fixed else [state_index(s, space.states) for s in self.states or ()]
        return {state: f"initial[{space.states[state]}]" for state in states}

    def emissions(self, space: Space, firsts: np.ndarray) -> list[Emission]:
        """The estimated probabilities, as a density of each state at the visits in a mask."""
        names = self.equations(space)
        parameters = tuple(Parameter(name, self.formula, "odds") for name in names.values())[1:]
        return [
            Emission(
                state,
                parameters,
                firsts,
                lambda rows, own=own: category_rows(np.tile(own[:, None], len(rows))),  # type: ignore[misc]
                lambda rows: [0.0] * len(parameters),
            )
            for state, own in zip(names, np.eye(len(names), dtype=bool), strict=True)
        ]
