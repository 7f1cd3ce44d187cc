-- One row per tool call of a rollout. Ids can repeat, so a result answers the latest turn before it that has a call with
-- its id, and several of one id are paired in their order. Results without an id answer the turn before them in order.
WITH turns AS (
    SELECT * EXCLUDE (message), internal.calls_in(message) AS calls, internal.results_in(message) AS results
    FROM (SELECT * EXCLUDE (chat), unnest(chat) AS message, unnest(range(len(chat))) AS position FROM internal.chats)
),
events AS (
    SELECT
        * EXCLUDE (calls, results),
        unnest(list_concat(
            list_transform(results, lambda found: {'is_call': false, 'id': found.id, 'tool': NULL, 'value': found.content}),
            list_transform(calls, lambda made: {'is_call': true, 'id': made.id, 'tool': made.tool, 'value': made.arguments})
        ), recursive := true),
        unnest(range(len(calls) + len(results))) AS place
    FROM turns
),
placed AS (
    SELECT
        *,
        max(position) FILTER (is_call) OVER (PARTITION BY run_id, uid, key, id ORDER BY position) AS turn_of_id,
        bool_and(id IS NULL) FILTER (is_call) OVER (PARTITION BY run_id, uid, key ORDER BY position) AS unnamed,
        max(position) FILTER (is_call) OVER (PARTITION BY run_id, uid, key ORDER BY position) AS last_turn
    FROM events
),
ranked AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY run_id, uid, key, is_call, turn_of_id, id ORDER BY position, place) AS among_id,
        row_number() OVER (PARTITION BY run_id, uid, key, is_call, last_turn ORDER BY position, place) AS among_turn
    FROM placed
),
answered AS (
    SELECT
        *,
        min(value) FILTER (NOT is_call AND id IS NOT NULL) OVER (PARTITION BY run_id, uid, key, turn_of_id, id, among_id) AS by_id,
        min(value) FILTER (NOT is_call AND (id IS NULL OR (turn_of_id IS NULL AND unnamed))) OVER (PARTITION BY run_id, uid, key, last_turn, among_turn) AS by_order
    FROM ranked
)
SELECT
    run_id, run, uid, key, step, retracted, position, place,
    id AS tool_call_id, tool AS function_name, value AS arguments, coalesce(by_id, by_order) AS result
FROM answered
WHERE is_call
