-- What the row of each outdated trial says in its run's trajectory file, unless the trial has that already.
-- An unsettled row may have another job's files, so it takes the trial's key away again.
WITH
    offered AS (
        SELECT
            r.trial,
            if(i.settled AND i.scope <> 'run:' || i.run_id, i.scope, 'run:' || r.run_id) AS scope,
            if(i.settled, i.cloudai_key, NULL) AS job_key,
            i.cloudai_config AS config, i.reward_function, i.path, i.job_id, i.node_info, i.nodes
        FROM internal.recordings r
        JOIN (SELECT DISTINCT run_id, mirror FROM internal.openings) o USING (run_id)
        JOIN internal.ingested_trials i
            ON i.run_id = o.mirror AND i.step = r.step AND i.reward IS NOT DISTINCT FROM r.reward
            AND (i.action_digest = r.action_digest OR r.exact IS NOT NULL)
        WHERE r.outdated AND i.path IS NOT NULL
        QUALIFY row_number() OVER (PARTITION BY r.trial ORDER BY i.order_within) = 1
    )
FROM offered
EXCEPT
SELECT trial, scope, cloudai_key, cloudai_config, reward_function, path, job_id, node_info, nodes
FROM internal.recorded_trials
