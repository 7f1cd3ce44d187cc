"""An investigator and a responder on a simulated incident: `python examples/incident_team.py [STORE]`.

One of four services has a fault. The pair gets more careful with practice, which shows in `trajstore report`.
"""

import random
import sys

from trajstore import Store

SERVICES = ["api", "cache", "database", "queue"]
FIXES = {"memory leak": "restart", "bad deploy": "rollback"}
ROLES = {
    "action_field": "type",
    "roles": {
        "investigator": {"read_logs": {"min": 0}, "diagnose": {}, "wait": {"max": 0}},
        "responder": {"restart": {}, "rollback": {}, "wait": {"max": 0}},
    },
}


class Incident:
    """An ordinary single-agent environment, which knows nothing of roles."""

    def reset(self, seed=None):
        chance = random.Random(seed)
        self.service, self.fault = chance.choice(SERVICES), chance.choice(list(FIXES))
        self.minutes, self.logs, self.diagnosed = 0, {}, False
        return self.observe(), {}

    def observe(self):
        return {"minutes": self.minutes, "logs": self.logs}

    def step(self, action):
        self.minutes += 1
        kind, here = action["type"], action.get("service") == self.service
        reward, fixed = -0.02, False
        if kind == "read_logs":
            reward = 0.2 if here and self.service not in self.logs else -0.02
            self.logs[action["service"]] = self.fault if here else "healthy"
        elif kind == "diagnose":
            right = here and not self.diagnosed
            reward, self.diagnosed = 0.3 if right else -0.1, self.diagnosed or right
        elif kind in FIXES.values():
            fixed = here and kind == FIXES[self.fault]
            reward = 0.5 if fixed else -0.15
        return self.observe(), reward, fixed, self.minutes >= 10 and not fixed, {}


def play(team, chance, care):
    logs, told, done = team.reset(seed=chance.randrange(10**6))["investigator"]["logs"], False, False
    while not done:
        faulty = next((service for service, finding in logs.items() if finding != "healthy"), None)
        if chance.random() > care:  # A guess, sometimes by the role that may not make it.
            role = chance.choice(["responder", "responder", "investigator"])
            action = {"type": chance.choice(["restart", "rollback", "wait"]), "service": chance.choice(SERVICES)}
        elif faulty is None:
            unread = [service for service in SERVICES if service not in logs]
            role, action = "investigator", {"type": "read_logs", "service": chance.choice(unread)}
        elif not told:
            role, action, told = "investigator", {"type": "diagnose", "service": faulty}, True
        else:
            role, action = "responder", {"type": FIXES[logs[faulty]], "service": faulty}
        reply = team.step(role, action)
        logs, done = reply.observation["logs"], reply.done


def main(path=None, episodes=40):
    with Store(path) as store:
        for seed in range(3):
            team, chance = store.team(f"incident/seed{seed}", Incident(), ROLES), random.Random(seed)
            for number in range(episodes):
                play(team, chance, care=0.2 + 0.8 * number / episodes)
            print(f"seed {seed}: the last episode, {team.episode.episode_id}, earned {team.joint_reward:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
