NAMES = {
    "sojourn.data.counts": ["Counts", "read_counts"],
    "sojourn.processes.counts.law": ["CountLaw"],
    "sojourn.models.counts.model": ["MoveCounts"],
    "sojourn.checks.mobility.counts": ["count_fit_test", "rank_count_families"],
    "sojourn.models.mobility.model": ["MoverStayer", "ContinuousMoverStayer", "RateFrailty"],
    "sojourn.checks.mobility.stayers": ["stayers_test"],
    "sojourn.checks.mobility.diagonal": ["diagonal_table"],
    "sojourn.report.plots.mobility": ["plot_diagonal", "plot_counts"],
}
