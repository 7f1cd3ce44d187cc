CREATE MACRO internal.trial_id(trial) AS lower(lpad(hex(trial), 16, '0'))
