from sojourn.models.latent.misclassified import Misclassified as Misclassified
