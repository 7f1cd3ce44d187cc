-- One row per turn of a conversation, as plain text: the messages of rollouts, and the steps and results of agents'
-- trajectories. Join it to rollouts by run_id and uid.
SELECT
    run,  -- The name of the run.
    uid,  -- The rollout's uid, or the episode's id.
    position,  -- The order within the conversation, from 0.
    role,  -- Who speaks: system, user, assistant or tool, as a rule.
    content,  -- What was said; empty if nothing was. Each content part is a line, and an image is [image].
    reasoning,  -- The model's thoughts, if they are kept apart from the content.
    calls,  -- The tools that the turn calls, one on a line, such as bash(cmd=ls).
    tool_call_id,  -- The id of the call that a tool's turn answers.
    run_id,  -- The id of the run.
    kind,  -- rollout or episode.
    retracted  -- Whether the conversation is withdrawn.
FROM (
    SELECT * EXCLUDE (key, time_ns), 'rollout' AS kind FROM internal.rollout_turns
    UNION ALL BY NAME
    SELECT *, 'episode' AS kind FROM internal.agent_turns
)
