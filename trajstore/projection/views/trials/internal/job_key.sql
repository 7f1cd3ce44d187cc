-- A CloudAI trial has its own job key. For other trials it follows from the scope, unless that is the run alone.
CREATE MACRO internal.job_key(scope, run_id, cloudai_key, identity) AS
    CASE WHEN scope = 'run:' || run_id OR cloudai_key IS NOT NULL THEN cloudai_key ELSE md5(scope || ' ' || identity) END
