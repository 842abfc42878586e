NAMES = {
    "sojourn.models.multistate.misclassified": ["Misclassified"],
    "sojourn.models.multistate.measured": ["Hidden"],
    "sojourn.models.multistate.outcomes": ["Outcome"],
    "sojourn.report.plots.hidden": ["plot_subject"],
}
