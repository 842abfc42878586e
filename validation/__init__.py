"""The seeded study of bias, coverage, size and power. Run with `python -m validation`."""
