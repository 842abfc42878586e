NAMES = {
    "sojourn.data.bouts": ["Bouts"],
    "sojourn.processes.semi_markov.duration": ["Duration"],
    "sojourn.processes.semi_markov.process": ["SemiMarkovProcess"],
    "sojourn.processes.semi_markov.simulation": ["simulate_bouts"],
    "sojourn.models.bouts.mixture": ["ExponentialMixture"],
}
