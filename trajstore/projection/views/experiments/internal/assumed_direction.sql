-- The twin of trajstore.objectives.assumed_direction.
CREATE MACRO internal.assumed_direction(name) AS list_transform(
    [regexp_replace(
        ' ' || regexp_replace(
            lower(regexp_replace(regexp_replace(name, '/(sec|ms)\b', ' ', 'g'), '([a-z])([A-Z])', '\1 \2', 'g')),
            '[^a-z0-9]+', ' ', 'g'
        ) || ' ',
        ' per (sec|secs|seconds|ms|us|ns|cost|time) ', ' ', 'g'
    )],
    lambda words: if(
        regexp_extract(
            words,
            '.* (?:(loss|losses|error|errors|err|latency|latencies|lat|time|runtime|walltime|duration|elapsed|delay|cost|regret|seconds|secs|sec|ms|us|ns|mse|rmse|rmsle|msle|mae|mape|smape|nll|logloss|perplexity|ppl|bpb|bpc|wer|cer|fid|ttft|tpot|itl|cross entropy|crossentropy|xent|bce)'
                || '|reward|rew|return|score|accuracy|acc|precision|recall|auc|f1|throughput|bandwidth|bw|fps|speedup|success|timesteps|reduction|improvement|saved|savings|explained) ',
            1
        ) <> '' AND NOT regexp_matches(words, ' (neg|negative|inverse|inv) '),
        'minimize',
        'maximize'
    )
)[1]
