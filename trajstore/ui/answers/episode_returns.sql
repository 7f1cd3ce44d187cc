-- Each role of an episode, with its credit so far at up to 200 places. The page shows this query.
WITH
    calls AS (
        SELECT agent, position, step, reward, raw_reward, rejection IS NOT NULL AS rejected, action IS NOT NULL AS acted
        FROM internal.all_steps WHERE episode = $episode AND position >= 0
    ),
    stretches AS (
        SELECT
            agent, max(position) AS place, max(step) AS step,
            count(*) FILTER (acted AND NOT rejected) AS accepted, count(*) FILTER (rejected) AS rejected,
            sum(reward) AS credit,
            sum(credit) OVER (PARTITION BY agent ORDER BY place) AS so_far
        FROM calls
        GROUP BY agent, position // (SELECT max(position) // 200 + 1 FROM calls)
    )
SELECT
    agent, sum(accepted)::BIGINT AS steps, sum(rejected)::BIGINT AS rejected, sum(credit) AS credit,
    list(step ORDER BY place) AS x, list(so_far ORDER BY place) AS y, count(*) OVER () AS roles
FROM stretches
GROUP BY agent ORDER BY agent LIMIT 50
