"""Maximum likelihood for any model: Newton, constraints, covariance and diagnosis."""
