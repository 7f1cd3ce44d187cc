-- One named value of a trial as JSON: its reward or elapsed_s, else a metric, parameter, env_param or extra field.
-- The members of an unnamed observation are observation.0, observation.1 and so on.
CREATE MACRO internal.field(name, reward, elapsed_s, observation, metric_names, action, env_params, extra) AS
    CASE name
        WHEN 'reward' THEN to_json(reward)
        WHEN 'elapsed_s' THEN to_json(elapsed_s)
        ELSE coalesce(
            CASE
                WHEN starts_with(observation, '{') THEN json_extract(observation, internal.pointer(name))
                WHEN starts_with(name, 'observation.') THEN json_extract(observation, internal.pointer(name[13:]))
                WHEN list_contains(metric_names, name)
                    THEN json_extract(observation, '/' || (list_position(metric_names, name) - 1))
            END,
            json_extract(action, internal.pointer(name)),
            json_extract(env_params, internal.pointer(name)),
            json_extract(extra, internal.pointer(name))
        )
    END
