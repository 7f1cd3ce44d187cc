-- The calls of the episodes that were read from files. Position -1 holds what is known about each episode's start.
-- A `piece` is the records that one file has for one episode. It comes from a step log, from a document (a dump of a
-- whole episode) or from a file with only a first observation. A document is merged into a step log of its run if the
-- two disagree at no step, and adds only the steps that the log lacks. `host` is the piece that it is merged into.
-- `piece` is unique across runs. Joining on the run as well would let the planner pair all pieces of a run.
WITH
    records AS MATERIALIZED (FROM internal.step_lines),
    pieces AS MATERIALIZED (
        SELECT
            run_id,
            piece,
            CASE WHEN count(trail) > 0 THEN 'document' WHEN bool_or(start) THEN 'reset' ELSE 'log' END AS part,
            arg_max(trail, ordinal) AS trail,
            [count(*), count(ends)] || piece AS progress,
            any_value(episode) AS episode,
            any_value(observation) FILTER (start) AS observation
        FROM records
        GROUP BY run_id, piece
        HAVING bool_or(own)
        -- A placeholder stands for an episode only until another file of its run has that episode.
        QUALIFY count(placeholder) = 0 OR min(count(placeholder)) OVER (PARTITION BY run_id) > 0
    ),
    -- The documents, except earlier snapshots of the same episode and dumps of episodes that were recorded from Python.
    documents AS (
        SELECT d.run_id, d.piece, d.episode
        FROM pieces d
        JOIN records r ON r.run_id || r.trail = d.run_id || d.trail
        JOIN pieces other ON other.piece = r.piece
        ANTI JOIN internal.episode_starts s ON s.episode = d.episode
        GROUP BY d.run_id, d.piece, d.episode, d.progress
        HAVING d.progress = max(other.progress)
    ),
    comparisons AS (
        SELECT
            d.piece,
            l.piece AS log_piece,
            count(*) AS shared,
            bool_and(
                d.agent IS NOT DISTINCT FROM l.agent AND json_contains(l.action, d.action) IS NOT FALSE
                AND (d.credited = l.credited OR abs(d.credited - l.credited) < 1e-6) IS NOT FALSE
            ) AS agree
        FROM records d JOIN records l ON d.run_id = l.run_id AND d.step = l.step
        WHERE d.trail IS NOT NULL AND d.start IS NULL AND l.trail IS NULL AND l.start IS NULL AND l.rejection IS NULL
        GROUP BY d.piece, l.piece
    ),
    members AS MATERIALIZED (
        SELECT run_id, piece, piece AS host, NULL::BIGINT AS episode, true AS is_log FROM pieces WHERE part = 'log'
        UNION ALL
        SELECT
            d.run_id,
            d.piece,
            coalesce(arg_max(l.piece, [coalesce(c.shared, 0)] || l.piece) FILTER (c.agree IS NOT FALSE), d.piece),
            d.episode,
            false
        FROM documents d
        LEFT JOIN (FROM pieces WHERE part = 'log') l ON l.run_id = d.run_id
        LEFT JOIN comparisons c ON c.piece = d.piece AND c.log_piece = l.piece
        GROUP BY d.run_id, d.piece, d.episode
    ),
    hosts AS MATERIALIZED (
        SELECT
            run_id,
            host,
            row_number() OVER (PARTITION BY run_id ORDER BY bool_or(is_log) DESC, host) AS number,
            count(*) OVER (PARTITION BY run_id) AS total,
            coalesce(max(episode), (('0x' || left(md5(run_id || number), 16))::UBIGINT >> 1)::BIGINT) AS episode
        FROM members
        GROUP BY run_id, host
    ),
    resets AS (SELECT run_id, list(observation ORDER BY piece) AS observations FROM pieces WHERE part = 'reset' GROUP BY run_id),
    united AS MATERIALIZED (
        SELECT h.episode, r.* EXCLUDE (episode)
        FROM records r JOIN members m USING (piece) JOIN hosts h USING (host)
        QUALIFY r.rejection IS NOT NULL OR rank() OVER (
            PARTITION BY h.episode, r.start, r.step, r.rejection IS NULL ORDER BY r.piece = m.host DESC, r.piece DESC
        ) = 1
    ),
    starts AS MATERIALIZED (
        SELECT
            h.episode, h.run_id, h.number, c.roles_id, s.seed, s.roles, s.metadata, s.info,
            coalesce(s.observation, CASE
                WHEN len(observations) = h.total THEN observations[h.number]
                WHEN h.host[4] = 0 AND (len(observations) = 1 OR h.number = h.total) THEN observations[-1]
            END) AS observation
        FROM hosts h
        LEFT JOIN (FROM united WHERE start) s USING (episode)
        LEFT JOIN resets f ON f.run_id = h.run_id
        LEFT JOIN internal.run_configs c ON c.run_id = h.run_id
    )
SELECT
    episode,
    row_number() OVER (PARTITION BY episode ORDER BY u.step, u.rejection IS NOT NULL, u.ordinal) - 1 AS position,
    u.step, u.agent, u.action, u.observation, u.raw_reward, u.credited, u.rejection, u.info, s.run_id, s.roles_id,
    u.terminated IS TRUE AS terminated, u.truncated IS TRUE AS truncated, u.ends IS TRUE AS ends
FROM united u JOIN starts s USING (episode)
WHERE u.start IS NULL
UNION ALL BY NAME
SELECT *, -1 AS position, 0 AS step, false AS terminated, false AS truncated, false AS ends FROM starts
