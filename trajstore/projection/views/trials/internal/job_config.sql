-- A CloudAI trial's configuration: the settings from its files, followed by those that the user gave for its run.
CREATE MACRO internal.job_config(config, system, labels, job_settings) AS
    internal.joined(
        internal.joined(config, job_settings::JSON),
        json_merge_patch('{}', json_object('cloudai.system', system, 'cloudai.labels', nullif(labels, '')))
    )
