-- Whether a writer counts as running, given the time of its last heartbeat and the time until which that holds. A
-- heartbeat more than two minutes in the future comes from a wrong clock, and says nothing about the present.
CREATE MACRO internal.is_alive(seen_ns, until_ns) AS
    until_ns > epoch_ns(now()) AND seen_ns < epoch_ns(now()) + 120000000000
