-- The default prices, which are CloudAI's. A GPU takes the price of the longest name that its type contains.
SELECT
    name,  -- Part of a GPU type's name, in any case.
    usd_per_hour::DOUBLE AS usd_per_hour  -- The price of one GPU for one hour.
FROM (VALUES ('GB200', 11.0), ('GB300', 8.0), ('B200', 5.5), ('H100', 3.0)) AS prices (name, usd_per_hour)
