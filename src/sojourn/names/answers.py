NAMES = {
    "sojourn.processes.piecewise": ["PiecewiseProcess"],
    "sojourn.checks.visits.battery": ["check_fit"],
    "sojourn.checks.visits.prevalence": ["prevalence_check", "survival_check"],
    "sojourn.checks.visits.pearson": ["pearson_test"],
    "sojourn.checks.visits.assumptions": ["markov_test", "constant_rates_test"],
    "sojourn.checks.influence": ["influence"],
    "sojourn.checks.comparison": ["compare"],
    "sojourn.report.plots.diagram": ["plot_diagram"],
    "sojourn.report.plots.predictions": ["plot_prediction", "plot_stacked", "plot_forest"],
    "sojourn.report.plots.fit_checks": [
        "plot_prevalence",
        "plot_survival",
        "plot_residuals",
        "plot_influence",
        "plot_comparison",
    ],
}
