-- Which way a metric is better in each subject; NULL if its runs disagree. A stated direction outweighs one that was
-- assumed from the name. That does not hold for the reward, which may be another metric in each run.
CREATE MACRO internal.goals(subjects, metric) AS TABLE
SELECT
    subject,
    if(min(own.direction) = max(own.direction), min(own.direction), NULL) AS direction,
    bool_and(own.assumed) AS assumed,
    if(min(objectives::VARCHAR) = max(objectives::VARCHAR), any_value(objectives), NULL) AS objectives
FROM (
    FROM (SELECT subject, objectives, internal.goal(metric, objectives, run_direction) AS own FROM internal.voters(subjects) WHERE votes)
    QUALIFY metric = 'reward' OR NOT own.assumed OR bool_and(own.assumed) OVER (PARTITION BY subject)
)
GROUP BY subject
