NAMES = {
    "sojourn.data.bouts": ["Bouts"],
    "sojourn.data.bout_files": ["read_bouts"],
    "sojourn.processes.semi_markov.duration": ["Duration"],
    "sojourn.processes.semi_markov.process": ["SemiMarkovProcess"],
    "sojourn.processes.semi_markov.simulation": ["simulate_bouts"],
    "sojourn.models.bouts.model": ["SemiMarkov"],
    "sojourn.models.bouts.cox": ["Cox"],
    "sojourn.models.bouts.curves": ["kaplan_meier", "cumulative_incidence", "aalen_johansen"],
    "sojourn.checks.proportional_hazards": ["proportional_hazards_test"],
    "sojourn.checks.log_rank": ["log_rank_test"],
    "sojourn.report.plots.bout_models": [
        "plot_proportional_hazards",
        "plot_curves",
        "plot_mixture",
    ],
    "sojourn.checks.mixture": ["mixture_test"],
    "sojourn.models.bouts.mixture": ["ExponentialMixture"],
}
