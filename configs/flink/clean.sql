-- Passes on the first copy of each reading, whichever gateway sent it and however often.

SET 'pipeline.name' = 'edge-clean';

INSERT INTO readings_clean
SELECT device, record
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY device, message, mark ORDER BY arrived) AS nth
  FROM (
    SELECT
      record,
      arrived,
      JSON_VALUE(record, '$.device') AS device,
      JSON_VALUE(record, '$.message') AS message,
      CASE
        -- An arrival time says nothing about sameness: only a redelivery is a repeat.
        WHEN JSON_VALUE(record, '$.timed') = 'false'
        THEN JSON_VALUE(record, '$.gateway') || '/' || JSON_VALUE(record, '$.stream') || '/' || JSON_VALUE(record, '$.seq')
        -- Compared as text, which nothing rounds. The agent has one spelling for each nanosecond.
        ELSE JSON_VALUE(record, '$.time')
      END AS mark
    FROM readings
  )
)
-- A record that is no reading is left out.
WHERE nth = 1 AND device IS NOT NULL AND message IS NOT NULL AND mark IS NOT NULL;
