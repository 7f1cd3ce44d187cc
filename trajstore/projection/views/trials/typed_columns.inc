    params,  -- The action and env_params as typed fields, such as params.tp.
    results  -- The metrics as typed fields, such as results.latency.
