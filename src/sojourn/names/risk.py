NAMES = {
    "sojourn.models.marginal.model": ["MarginalLogit"],
    "sojourn.models.marginal.example": ["ageing_cohort"],
    "sojourn.models.logistic.model": ["Logistic"],
    "sojourn.checks.efficiency": ["compare_marginal"],
    "sojourn.checks.risk.deviance": [
        "term_test",
        "term_tests",
        "analysis_of_deviance",
        "interaction_test",
    ],
    "sojourn.checks.risk.trend": ["trend_test"],
    "sojourn.checks.risk.goodness": ["deviance_test"],
    "sojourn.checks.risk.effects": ["effect", "standardised_risks"],
    "sojourn.checks.risk.confounding": ["confounding"],
    "sojourn.checks.risk.strata": ["mantel_haenszel"],
}
