-- One row per tool call in a rollout or in an agent's trajectory.
SELECT
    episode_id,  -- The episode's id; NULL for a rollout.
    run_id,  -- The id of its run.
    position,  -- The step's position in steps, or that of a rollout's turn in messages.
    step,  -- Its step_id, or the rollout's step.
    tool_call_id,  -- The call's id.
    function_name,  -- The tool.
    arguments,  -- The arguments of the call. Those that a model wrote as JSON within a string are parsed.
    result,  -- The content that the tool returned.
    uid  -- The rollout's uid, or the episode's id.
FROM (FROM internal.agent_calls UNION ALL BY NAME FROM internal.rollout_calls)
