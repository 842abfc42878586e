"""Tables, plots and the HTML report. `sj.report(fit, path)` is `sojourn.report.build.report`."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package binds `sojourn.report` to it, which would hide the function."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from sojourn.report.build import report

        return report(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
