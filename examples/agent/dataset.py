class Attempts:
    """The score of each set of weights that its `policy` has tried."""

    def __init__(self):
        self.scores = []

    def add(self, score):
        self.scores.append((score, self.policy.weights))

    def best(self):
        return max(self.scores, key=lambda attempt: attempt[0])[1] if self.scores else None
