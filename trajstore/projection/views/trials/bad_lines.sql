-- The lines that could not be parsed. A bad line does not affect the other lines of its file.
SELECT
    path,  -- The file.
    line,  -- The line number, from 1, header included.
    reason,  -- What is wrong with it.
    text,  -- The line itself, with bytes that are not UTF-8 shown as \xNN.
    run_id  -- The id of the run it belongs to.
FROM internal.rejections
