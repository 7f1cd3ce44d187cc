-- Lines that could not be read. Each costs no other line.
SELECT
    path,  -- The file.
    line,  -- The line number, from 1, header included.
    reason,  -- What is wrong with it.
    text,  -- The line itself, with bytes that are not UTF-8 shown as \xNN.
    run_id  -- The id of the run it belongs to.
FROM internal.rejections
