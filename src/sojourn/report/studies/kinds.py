"""Which page a fit gets."""

from sojourn.errors import ModelError
from sojourn.models.bouts.cox_fit import CoxFit
from sojourn.models.bouts.fine_gray import FineGrayFit
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.models.bouts.mixture import ExponentialMixtureFit
from sojourn.models.bouts.stays import StaysFit
from sojourn.models.chains.fit import ChainFit
from sojourn.models.chains.latent import LatentMarkovFit
from sojourn.models.chains.ordinal import OrdinalTransitionFit
from sojourn.models.counts.fit import MoveCountsFit
from sojourn.models.logistic.fit import LogisticFit
from sojourn.models.marginal.fit import MarginalFit
from sojourn.models.mixture.fit import LatentClassFit
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.report.studies import bouts, counted, events, latent, mobility, risks, visits, waves
from sojourn.report.studies.panels import Panels
from sojourn.report.studies.study import Study
from sojourn.results.fit import Fit
from sojourn.results.states import StateFit

# The first that matches is used.
_STUDIES: dict[type, type[Study]] = {
    MultiStateFit: visits.VisitsStudy,
    LatentMarkovFit: latent.LatentStudy,
    OrdinalTransitionFit: waves.OrdinalStudy,
    LatentClassFit: latent.ClassesStudy,
    ChainFit: waves.ChainStudy,
    MarginalFit: waves.Marginal,
    SemiMarkovFit: bouts.SemiMarkovStudy,
    CoxFit: bouts.CoxStudy,
    FineGrayFit: events.FineGrayStudy,
    ExponentialMixtureFit: bouts.GapsStudy,
    MixtureFit: mobility.Movers,
    MoveCountsFit: mobility.CountsStudy,
    LogisticFit: risks.Risks,
    StateFit: Panels,
    Fit: Study,
}


def kind_of_study(fit: object) -> type[Study]:
    """By the model, or by the data where one model serves two fields."""
    if isinstance(fit, MultiStateFit) and fit.horizon is not None:
        return counted.TablesStudy
    if isinstance(fit, StaysFit) and fit.stay_word == "stay" and not isinstance(fit, FineGrayFit):
        return events.HistoryStudy
    for kind, study in _STUDIES.items():
        if isinstance(fit, kind):
            return study
    raise ModelError(f"A report is of a fit, such as model.fit(data); not {type(fit).__name__}.")
