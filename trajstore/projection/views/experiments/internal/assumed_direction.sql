-- The twin of trajstore.objectives.assumed_direction.
CREATE MACRO internal.assumed_direction(name) AS list_transform(
    [' ' || regexp_replace(
        lower(regexp_replace(regexp_replace(name, '/(s|sec)\b', ' per s', 'g'), '([a-z])([A-Z])', '\1 \2', 'g')),
        '[^a-z0-9]+', ' ', 'g'
    ) || ' '],
    lambda words: if(
        regexp_extract(
            words,
            '.* (?:(loss|losses|error|errors|err|latency|latencies|lat|time|runtime|walltime|duration|elapsed|delay|cost|regret|seconds|secs|sec|ms|us|ns|mse|rmse|rmsle|msle|mae|mape|smape|nll|logloss|perplexity|ppl|bpb|bpc|wer|cer|fid|ttft|tpot|itl)'
                || '|reward|rew|return|score|accuracy|acc|precision|recall|auc|f1|throughput|bandwidth|bw|fps|speedup|success|timesteps|reduction|improvement|saved|savings) ',
            1
        ) <> '' AND NOT regexp_matches(words, ' (neg|negative|inverse|inv|per (s|sec|second|min|minute|h|hour|ms|dollar)) '),
        'minimize',
        'maximize'
    )
)[1]
