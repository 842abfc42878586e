"""Latent classes of subjects, around any model of a panel."""
