-- For gateways that send MQTT: splits the batches that a bridge has copied into Kafka, and adds them to
-- the topic `readings` as a `kafka` upstream would. What this job repeats after a failure, clean.sql drops.

SET 'pipeline.name' = 'edge-unbatch';

INSERT INTO readings
SELECT '{"gateway":' || JSON_STRING(gateway) || ',"stream":' || JSON_STRING(`stream`) || ',' || SUBSTRING(reading FROM 2)
FROM batches CROSS JOIN UNNEST(batches.readings) AS items (reading);
