class Balancer:
    """Plays CartPole. The build gives it `policy`, `dataset` and `environment`."""

    def play(self, store, run, seed, *, purpose, parent=None, noise=0.0, most_steps=200):
        self.policy.propose(noise)
        observation, _ = self.environment.reset(seed=seed)
        settings = {"noise": noise, "most_steps": most_steps}
        episode = store.episode(
            run, observation, seed=seed, agent=self, hyperparameters=settings, purpose=purpose, parent=parent
        )
        while not episode.finished:
            action = self.policy.act(observation)
            observation, reward, fell, _, _ = self.environment.step(action)
            cut = episode.steps + 1 == most_steps
            episode.step(action=action, reward=reward, observation=observation, terminated=fell, truncated=cut)
        if purpose == "learn":
            self.dataset.add(episode.steps)
