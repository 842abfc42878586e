from sojourn.models.latent.measured import Hidden as Hidden
