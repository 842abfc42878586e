NAMES = {
    "sojourn.checks.bouts.rates": ["bout_rates"],
    "sojourn.checks.bouts.comparison": ["compare_rates"],
    "sojourn.checks.bouts.ancova": ["rate_ancova"],
    "sojourn.checks.bouts.change_point": ["change_point"],
    "sojourn.checks.bouts.exponentiality": ["exponentiality_test"],
    "sojourn.checks.bouts.sequence": ["sequence_test"],
    "sojourn.checks.bouts.procedure": ["check_bouts"],
    "sojourn.report.plots.bout_checks": [
        "plot_timeline",
        "plot_log_survivor",
        "plot_cumulative_length",
        "plot_rates",
    ],
}
