import random

SENSES = ["angle"]
OBSERVATION = ["position", "velocity", "angle", "spin"]


class LinearPolicy:
    """Hill climbing: it tries weights near the best that its `dataset` has seen."""

    def __init__(self):
        self.random = random.Random(0)
        self.weights = dict.fromkeys(SENSES, 0.0)

    def propose(self, noise):
        best = self.dataset.best() or self.weights
        self.weights = {sense: weight + self.random.gauss(0, noise) for sense, weight in best.items()}

    def act(self, observation):
        return int(sum(weight * observation[OBSERVATION.index(sense)] for sense, weight in self.weights.items()) > 0)
