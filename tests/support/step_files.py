"""Step logs and dumps of a small team, for tests."""

import json

ROLES = {
    "action_field": "action_type",
    "roles": {"scout": {"look": {"scale": 0.5, "min": 0}, "wait": {"max": 0}}, "fixer": {"fix": {}}, "boss": {}},
}


def call(number, step, role="scout", action="look", raw=1.0, credited=0.25, **more):
    fields = {"call": number, "role": role, "action": {"action_type": action}, "step": step, "raw_reward": raw}
    fields |= {"credited_reward": credited, "done": False, "error": None, "info": {}, "observation": {"t": step}}
    return json.dumps(fields | more) + "\n"


def refused(number, step, role="scout", action="fix", **more):
    return call(number, step, role, action, None, 0.0, error="no", info=None, observation=None, **more)


def dump(log, **more):
    """What `get_state()` gives after these lines."""
    calls = [fields for fields in map(json.loads, log) if not fields["error"]]
    state = {"session_id": "s", "seed": 7, "done": calls[-1]["done"], "joint_reward": 0}
    for role in ("scout", "fixer"):
        own = [one for one in calls if one["role"] == role]
        state[f"{role}_reward"] = sum(one["credited_reward"] for one in own)
        state[f"{role}_actions"] = [
            {"step": one["step"], **one["action"], "service": None, "reward": one["credited_reward"]} for one in own
        ]
    return json.dumps(state | more, indent=1)


LOG = [
    call(0, 1),
    refused(1, 1),
    call(2, 2, raw=-1.0, credited=0.0),
    call(3, 3, "fixer", "fix", 2.0, 2.0, done=True),
    refused(4, 3, "fixer", done=True),
]
