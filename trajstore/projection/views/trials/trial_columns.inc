    run_id,  -- The run's unique id.
    run,  -- The run's readable name.
    attempt,  -- From 1. It goes up each time the run's file is overwritten with other rows.
    position,  -- The order within the file or the recorded run, from 0.
    step,  -- The step number as given. It may have gaps and repeats.
    action,  -- The configuration that was tried.
    coalesce(env_params, '{}'::JSON) AS env_params,  -- The sampled environment values.
    observation,  -- The observation as given.
    metrics,  -- The observation by metric name; NULL if the names are unknown.
    coalesce(extra, '{}'::JSON) AS extra,  -- Further columns of the file, or the fields of typed components.
    reward,  -- As given, never negated. NULL if it was missing; it can be NaN or infinite.
    status,  -- ok, failed, rejected or pruned; running for an Optuna trial that has not ended.
    cached,  -- Whether this repeats an earlier result instead of measuring it again.
    internal.identity(action_digest, env_digest, components_digest) AS identity,  -- Equal for trials of the same action, env_params and identity components.
    scope,  -- Where the result may be reused.
    elapsed_s,  -- How long the job ran, in seconds.
    settled,  -- Whether the line is complete, its env_params and job state have arrived, and its sidecar files belong to this trial.
    retracted,  -- Whether it is withdrawn from the cache and the rankings; see retractions.
    error,  -- Why the trial failed, if that is known.
    job_state,  -- Slurm's final state of the job.
    nodes,  -- How many nodes the job used.
    gpu,  -- The GPU type.
    make_timestamp(ended_at // 1000) AS ended_at,  -- When the trial ended, in UTC, where that is known.
    internal.trial_id(trial) AS trial_id,  -- The trial's id.
    internal.job_key(scope, run_id, cloudai_key, identity) AS job_key,  -- Equal for trials that ran the same job, whichever keys were swept. NULL if that is unknown: no reuse outside the run.
    coalesce(config, action) AS config,  -- The settings in effect, swept or not, as far as they are known.
    path,  -- The folder with the job's output, where it was first seen.
    job_id,  -- Slurm's id of the job.
    node_info,  -- What the job found on its first node, such as the driver's and NCCL's versions.
    coalesce(experiment, run) AS experiment,  -- The experiment of its run.
    coalesce(interim, false) AS interim,  -- Whether the row is a stage of a training, such as a Ray trial's earlier iteration, and no trial's result.
