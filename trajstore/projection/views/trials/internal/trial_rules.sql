-- The rule for the trials in `records`: every ingested or recorded trial, once. The projector runs each half by itself.
FROM internal.judged('internal.unmirrored_trials')
UNION ALL BY NAME
FROM internal.judged('internal.recorded_trials')
