NAMES = {
    "sojourn.data.sequences": ["sequence_panel", "read_matrix"],
    "sojourn.processes.discrete": ["DiscreteProcess"],
    "sojourn.models.chains.chain": ["MarkovChain"],
    "sojourn.models.chains.mixture": ["MixtureTransition"],
    "sojourn.models.chains.logit": ["TransitionLogit"],
    "sojourn.checks.chains": [
        "order_test",
        "independence_test",
        "stationarity_test",
        "homogeneity_test",
        "matrix_test",
    ],
    "sojourn.checks.chain_battery": ["check_chain"],
    "sojourn.checks.orders": ["compare_orders"],
    "sojourn.checks.association": ["association_test"],
}
