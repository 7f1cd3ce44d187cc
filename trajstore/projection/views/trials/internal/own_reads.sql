-- The reads of all files but those that only add to another one, as each file's latest read says.
FROM internal.reads QUALIFY NOT contains(arg_max(traits, time_ns) OVER (PARTITION BY source), 'supplement')
