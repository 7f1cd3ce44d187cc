-- Whether an episode is withdrawn, on its own or with its whole run. It takes the number behind the episode's id, so
-- that a scan of millions of steps does not have to spell the id of each.
CREATE MACRO internal.is_retracted_episode(its_run, its_number) AS
    its_run IN (FROM internal.retracted_runs)
    OR its_number IN (
        SELECT (unsigned - (unsigned >> 63 << 64))::BIGINT
        FROM (SELECT TRY_CAST('0x' || key AS UBIGINT)::HUGEINT AS unsigned FROM internal.retracted_items WHERE kind = 'episode')
        WHERE unsigned IS NOT NULL
    )
