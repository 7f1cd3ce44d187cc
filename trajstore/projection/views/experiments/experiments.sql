-- One row per experiment: the trials of a Ray or MLflow experiment, the seeds or workers of one setting, or else one run.
WITH
    members AS (
        FROM internal.resolved_runs r
        LEFT JOIN (
            SELECT
                run_id,
                count(*) AS trial_count,
                count(*) FILTER (status = 'failed') AS failed_count,
                min(reward) FILTER (status = 'ok' AND NOT retracted AND NOT isnan(reward)) AS lowest,
                max(reward) FILTER (status = 'ok' AND NOT retracted AND NOT isnan(reward)) AS highest
            FROM internal.records
            WHERE run_id IS NOT NULL AND interim IS NULL
            GROUP BY run_id
        ) USING (run_id)
        LEFT JOIN (
            SELECT
                run_id,
                count(*) AS episode_count,
                count(*) FILTER (withdrawn) AS withdrawn_count,
                max(joint_reward) FILTER (finished AND NOT withdrawn AND NOT isnan(joint_reward)) AS best_return
            FROM (SELECT *, internal.is_retracted_episode(run_id, episode) AS withdrawn FROM internal.resolved_episodes)
            GROUP BY run_id
        ) USING (run_id)
        LEFT JOIN (
            SELECT
                run_id,
                count(*) AS rollout_count,
                max(reward) FILTER (NOT retracted AND NOT isnan(reward)) AS best_rollout
            FROM rollouts
            GROUP BY run_id
        ) USING (run_id)
    ),
    shared_tags AS (
        SELECT experiment, to_json(map_from_entries(list((key, value) ORDER BY key))) AS tags
        FROM (
            SELECT experiment, key, value
            FROM (
                SELECT experiment, size, unnest(map_entries(tags::MAP(VARCHAR, JSON)), recursive := true)
                FROM (SELECT *, count(*) OVER (PARTITION BY experiment) AS size FROM internal.resolved_runs)
            )
            GROUP BY experiment, key, value
            HAVING count(*) = max(size)
        )
        GROUP BY experiment
    )
SELECT
    experiment,  -- Its name, which no other experiment has.
    arg_min(kind, list_position(['episodes', 'sweep', 'rollouts', 'curve'], kind)) AS kind,  -- The first of episodes, sweep, rollouts and curve that any of its runs is.
    count(*) AS runs,  -- How many runs it has.
    coalesce(sum(trial_count), 0)::BIGINT AS trials,  -- How many trials they have, without the interim rows.
    coalesce(sum(episode_count), 0)::BIGINT AS episodes,  -- How many episodes they have.
    CASE
        WHEN bool_or(kind = 'episodes') THEN max(best_return)
        WHEN bool_or(kind = 'rollouts') AND NOT bool_or(kind = 'sweep') THEN max(best_rollout)
        WHEN bool_and(direction = 'minimize') FILTER (lowest IS NOT NULL) THEN min(lowest)
        WHEN bool_and(direction = 'maximize') FILTER (lowest IS NOT NULL) THEN max(highest)
    END AS best_reward,  -- That of the best trial, episode or rollout that is not retracted; NULL if its runs disagree on the direction.
    coalesce(any_value(s.tags), '{}'::JSON) AS tags,  -- The tags that all its runs have.
    coalesce(sum(failed_count), 0)::BIGINT AS failed,  -- How many of its trials failed.
    nullif(count(DISTINCT member) FILTER (NOT contains(traits, 'one-trial')), 0) AS seeds,  -- How many separate repeats its runs are, unless they are trials. The logs and workers of one training count once.
    count(*) FILTER (retracted) AS retracted,  -- How many of its runs are withdrawn. The other counts include them.
    CASE WHEN count(DISTINCT direction) FILTER (lowest IS NOT NULL) < 2 THEN arg_min(objectives, (lowest IS NULL, run_id)) END AS objectives,  -- As in runs; NULL if its runs disagree on the direction.
    coalesce(sum(withdrawn_count), 0)::BIGINT AS retracted_episodes,  -- How many of its episodes are withdrawn, on their own or with their run.
    coalesce(sum(rollout_count), 0)::BIGINT AS rollouts  -- How many rollouts its runs have.
FROM members
LEFT JOIN shared_tags s USING (experiment)
GROUP BY experiment
