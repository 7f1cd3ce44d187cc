-- Which way a metric of a run is better, as a struct of `direction` and whether that is only `assumed`.
CREATE MACRO internal.goal(metric, objectives, reward_direction) AS coalesce(
    list_transform(
        list_filter(
            objectives::STRUCT(name VARCHAR, direction VARCHAR, assumed BOOLEAN)[],
            lambda objective, place: objective.name = metric
                OR (metric = 'reward' AND place = 1 AND objective.direction = reward_direction)
        ),
        lambda objective: {direction: objective.direction, assumed: objective.assumed}
    )[1],
    if(
        metric = 'reward',
        {direction: reward_direction, assumed: false},
        {direction: internal.assumed_direction(metric), assumed: true}
    )
)
