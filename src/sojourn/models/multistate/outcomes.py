from sojourn.models.latent.outcomes import Outcome as Outcome
