NAMES = {"sojourn.report.build": ["report"], "sojourn.report.page": ["Report"]}
