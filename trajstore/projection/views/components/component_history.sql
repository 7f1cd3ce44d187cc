-- Lifetime totals of each version of a component, over the runs that used it and are not retracted. Rewards are the
-- total_reward of finished episodes, without NaN.
WITH
    used AS (
        FROM run_components
        WHERE NOT conflicting AND run_id NOT IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only)
    ),
    tried AS (
        SELECT run_id, count(*) AS trials FROM internal.recordings
        ANTI JOIN (FROM internal.retracted WHERE NOT cache_only) USING (run_id, trial)
        GROUP BY run_id
    ),
    played AS (SELECT run_id, steps, if(finished AND NOT isnan(total_reward), total_reward, NULL) AS reward FROM episodes WHERE NOT retracted)
SELECT
    component_id,  -- The version's id.
    name,  -- The component's name.
    make_timestamp(first_ns // 1000) AS registered_at,  -- When the version was first registered, in UTC.
    coalesce(r.runs, 0) AS runs,  -- How many runs used it.
    coalesce(r.trials, 0)::BIGINT AS trials,  -- The trials of those runs.
    coalesce(e.episodes, 0) AS episodes,  -- Their episodes, finished or not.
    coalesce(e.steps, 0)::BIGINT AS steps,  -- The steps of those episodes.
    coalesce(e.training_episodes, 0) AS training_episodes,  -- The episodes of runs whose purpose is learn.
    coalesce(e.training_steps, 0)::BIGINT AS training_steps,  -- The steps of those training episodes.
    min_reward,  -- The lowest reward of an episode.
    mean_reward,  -- The mean reward of the episodes.
    median_reward,  -- The median reward of the episodes.
    max_reward  -- The highest reward of an episode.
FROM internal.component_versions
LEFT JOIN (
    SELECT component_id, count(*) AS runs, sum(trials) AS trials FROM used LEFT JOIN tried USING (run_id) GROUP BY ALL
) r USING (component_id)
LEFT JOIN (
    SELECT
        component_id,
        count(*) AS episodes,
        sum(steps) AS steps,
        count(*) FILTER (purpose = 'learn') AS training_episodes,
        sum(steps) FILTER (purpose = 'learn') AS training_steps,
        min(reward) AS min_reward,
        avg(reward) AS mean_reward,
        median(reward) AS median_reward,
        max(reward) AS max_reward
    FROM used JOIN played USING (run_id)
    GROUP BY ALL
) e USING (component_id)
WHERE kind != 'typed'
