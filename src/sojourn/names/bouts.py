NAMES = {
    "sojourn.data.bouts": ["Bouts"],
    "sojourn.data.bout_files": ["read_bouts"],
    "sojourn.processes.semi_markov.duration": ["Duration"],
    "sojourn.processes.semi_markov.process": ["SemiMarkovProcess"],
    "sojourn.processes.semi_markov.simulation": ["simulate_bouts"],
    "sojourn.models.bouts.model": ["SemiMarkov"],
    "sojourn.models.bouts.mixture": ["ExponentialMixture"],
}
