"""The report on a fit that is pooled over imputations."""

from dataclasses import dataclass, replace

from sojourn.data.imputations import Imputations
from sojourn.report.blocks import Blocks, Paragraph
from sojourn.report.studies.forecasts import forecasts
from sojourn.report.studies.panels import Panels
from sojourn.report.studies.study import Study


@dataclass(frozen=True, eq=False)
class ImputedStudy(Study):
    first: Study  # of the first imputation's fit

    def data(self) -> Blocks:
        yield Paragraph(f"This describes the first of {len(self.fit.imputations)} imputations.")
        yield from self.first.data()

    def predictions(self) -> Blocks:
        if not isinstance(self.first, Panels):
            return
        questions = [replace(self.first, fit=fit).question() for fit in self.fit.imputations]
        asked = questions[0]
        if "newdata" in asked:
            asked["newdata"] = Imputations._unchecked(own["newdata"] for own in questions)
        yield from forecasts(self.fit, **asked)
