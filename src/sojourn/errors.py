"""Everything sojourn raises or warns about on purpose."""


class SojournError(Exception):
    """A fault in the user's data or model. The message gives the cause and a remedy."""


class DataError(SojournError):
    """The data cannot be read, or contradict the model."""


class ModelError(SojournError):
    """The model or an argument is malformed."""


class SojournWarning(UserWarning):
    """Something that affects the result: a problem with a fit, or rows that were left out."""
