-- Sums up each device's readings by the minute of their own time.
--
-- A TUMBLE window closes when the watermark passes, and would drop the backlog of a gateway that was
-- offline. These windows stay open for the state's TTL, and a late reading revises its minute's row.

SET 'pipeline.name' = 'edge-minutes';

-- Revise a row once for many readings, not once for each.
SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '10 s';
SET 'table.exec.mini-batch.size' = '100000';

INSERT INTO device_minutes
SELECT device, message, window_start, COUNT(*), MIN(measured), MAX(measured), AVG(measured)
FROM (
  SELECT
    device,
    JSON_VALUE(record, '$.message') AS message,
    SUBSTRING(JSON_VALUE(record, '$.time') FROM 1 FOR 16) || ':00Z' AS window_start,
    -- The native format's first value. Name your own field here.
    TRY_CAST(JSON_VALUE(record, '$.fields.values[0]') AS DOUBLE) AS measured
  FROM readings_clean
)
WHERE message IS NOT NULL AND window_start IS NOT NULL
GROUP BY device, message, window_start;
