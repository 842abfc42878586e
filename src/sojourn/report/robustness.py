"""Whether the findings survive the model's assumptions: the section, and its verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.checks.sensitivity.table import AS_FITTED, SUPPORTED, Sensitivity
from sojourn.report.blocks import (
    Blocks,
    Finding,
    Heading,
    Method,
    Notes,
    Paragraph,
    attempted,
    drawn,
)
from sojourn.report.phrases import PLAIN, Scale, number
from sojourn.report.plots.sensitivity import plot_sensitivity
from sojourn.report.tables import TableBlock
from sojourn.results.words import joined, named, one_line
from sojourn.wording import counted, listed

_MOST_PANELS, _MOST_NAMED = 6, 3


class Followed(NamedTuple):
    """An answer under each relaxed model."""

    name: str  # as in "the hazard ratios"
    result: Sensitivity
    scale: Scale = PLAIN
    null: float | None = None  # the value of no effect
    stated: Sequence[str] | None = None  # the quantities that the findings give, by weight

    @property
    def fitted(self) -> pd.DataFrame:
        table = self.result.table
        return table[table["model"] == AS_FITTED].set_index("quantity")

    @property
    def credible(self) -> pd.DataFrame:
        """Under the relaxed models that fit better, or that have no AIC to compare."""
        table = self.result.table
        return table[(table["model"] != AS_FITTED) & ~(table["delta_aic"] >= SUPPORTED)]


def robustness(answers: Sequence[Followed]) -> Blocks:
    first = answers[0].result
    aics = first.table.groupby("model", sort=False)["delta_aic"].first().drop(AS_FITTED)
    failed = {name: why for own in answers for name, why in own.result.failed.items()}
    better = aics[aics < SUPPORTED].sort_values()
    if len(aics):
        yield Finding(
            "Whether these survive",
            joined(
                f"The model was refitted {counted(len(aics), 'time')}, with one assumption "
                "relaxed each time.",
                _favoured(better, aics.notna().any()),
                failed
                and f"{counted(len(failed), 'more')} could not be made.".replace("mores", "more"),
            ),
            tuple(sentence for own in answers for sentence in _verdict(own)),
        )
        yield Paragraph(
            "Each row relaxes one assumption. A change in AIC below 0 means a better fit. A shift "
            "is in the fitted model's standard errors. An estimate has changed if it shifts by 1 "
            "or its interval is half as wide again, under a model that lowers AIC by 6 or has "
            "none to compare."
        )
        yield TableBlock(
            "The relaxed models, and the largest shift in each answer", _overall(answers)
        )
        for own in answers:
            yield from attempted(f"The sensitivity of {own.name}", _shown, own)
        relaxed = listed((name[0].lower() + name[1:] for name in aics.index), 20)
        yield Method(
            f"Sensitivity was assessed by refitting in turn with these changes: {relaxed}."
        )
    elif not failed:
        yield Paragraph("This model has no assumption that can be relaxed here.")
    yield Notes(tuple(f"Not available: {name}. {why}" for name, why in failed.items()))


def _favoured(better: pd.Series, is_compared: bool) -> str:
    if better.empty:
        return "None fits clearly better." if is_compared else ""
    best = f"{named(better.index[:1])}, which lowers AIC by {-better.iloc[0]:,.0f}"
    if len(better) == 1:
        return f"The data favour {best}."
    return f"{len(better)} of them fit clearly better; the best is {best}."


def _verdict(answer: Followed) -> list[str]:
    fitted, credible, null, scale = answer.fitted, answer.credible, answer.null, answer.scale
    if answer.stated is not None:
        credible = credible[credible["quantity"].isin(answer.stated)]
    if credible.empty:
        return []
    changed, title = credible[credible["changed"]], answer.name[0].upper() + answer.name[1:]
    if changed.empty:
        said = f"{title}: nothing changes by as much as a standard error."
        if not (credible["shift"].abs().fillna(0) < 1).all():
            said = f"{title}: no material change."
    else:
        row = changed.loc[changed["shift"].abs().fillna(0).idxmax()]
        was = scale.bare(fitted["estimate"][row["quantity"]])
        said = (
            f"{title}: {changed['quantity'].nunique()} of {credible['quantity'].nunique()} "
            f"can change materially. The largest change is in {named([row['quantity']])}, from "
            f"{was} to {scale.of(row)}, with {named([row['model']])}."
        )
    if null is None:
        return [said]
    sides = _side(fitted, null)
    clear = [name for name in credible["quantity"].unique() if sides[name]]
    own = credible[credible["quantity"].isin(clear)]
    lost = own["quantity"][
        _side(own, null).to_numpy() != sides[own["quantity"]].to_numpy()
    ].unique()
    if len(lost):
        kept = f"; the other {len(clear) - len(lost)} always do" if len(lost) < len(clear) else ""
        names = listed((named([name]) for name in lost), _MOST_NAMED)
        said += f" The interval does not always leave out {null:g} for {names}{kept}."
        said = said.replace("other 1 always do", "other always does")
    elif clear:
        said += f" Every interval that left out {null:g} still does."
    return [said]


def _side(table: pd.DataFrame, null: float) -> pd.Series:
    return 1 * (table["lower"] > null) - 1 * (table["upper"] < null)


def _overall(answers: Sequence[Followed]) -> pd.DataFrame:
    models = answers[0].result.table.groupby("model", sort=False)
    found = {"change in AIC": models["delta_aic"].first().round(1)}
    for answer in answers:
        table = answer.result.table
        groups = table.assign(shift=table["shift"].abs()).groupby("model", sort=False)
        sizes, counts = groups["shift"].max(), groups["changed"].sum()
        found[answer.name] = pd.Series(
            {
                name: ("" if np.isnan(size) else f"{size:.1f}")
                + (f" ({counts[name]} changed)" if counts[name] else "")
                for name, size in sizes.items()
            }
        )
    found["change in AIC"] = found["change in AIC"].map(
        lambda value: "" if np.isnan(value) else number(value, signed=True)
    )
    table = pd.DataFrame(found).reindex(list(models.groups)).drop(AS_FITTED).fillna("")
    return table.rename_axis("relaxed model").reset_index()


def _shown(answer: Followed) -> Blocks:
    result, table = answer.result, answer.result.table
    known = list(answer.fitted.index if answer.stated is None else answer.stated)
    changed = set(table["quantity"][table["changed"]])
    varies = answer.fitted["lower"] < answer.fitted["upper"]
    first = sorted((name for name in known if varies[name]), key=lambda name: name not in changed)
    chosen = [name for name in answer.fitted.index if name in first[:_MOST_PANELS]]
    title = answer.name[0].upper() + answer.name[1:]
    yield Heading(title)
    if chosen:
        some = f" These are {len(chosen)} of {len(varies)}." if len(chosen) < varies.sum() else ""
        caption = (
            f"{title} under each relaxed model. The band is the fitted model's interval, and an "
            f"estimate that changed is orange.{some}"
        )
        yield from drawn(caption, plot_sensitivity, result, chosen)
    order = pd.Categorical(table["quantity"], table["quantity"].unique()).codes
    whole = table.iloc[np.argsort(order, kind="stable")]
    whole = whole[["quantity", "model", "estimate", "lower", "upper", "shift", "changed"]]
    yield TableBlock(f"{one_line(title)} under each relaxed model", whole, is_folded=True)
