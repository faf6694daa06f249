-- The topics and settings of all jobs. Put your brokers in each table. See docs/guides/flink.md.
--
--   sql-client.sh -i tables.sql -f clean.sql
--   sql-client.sh -i tables.sql -f minutes.sql

-- A reading becomes visible to consumers at the checkpoint after it.
SET 'execution.checkpointing.interval' = '10 s';
SET 'execution.checkpointing.incremental' = 'true';
SET 'execution.checkpointing.externalized-checkpoint-retention' = 'RETAIN_ON_CANCELLATION';
SET 'state.backend.type' = 'rocksdb';

-- How long a reading is remembered. It must outlast the longest outage of a gateway.
SET 'table.exec.state.ttl' = '24 h';

-- Only unbatch.sql reads this.
CREATE TEMPORARY TABLE batches (
  gateway STRING,
  `stream` STRING,
  readings ARRAY<STRING>
) WITH (
  'connector' = 'kafka',
  'properties.bootstrap.servers' = 'localhost:9092',
  'topic' = 'batches',
  'properties.group.id' = 'edge-unbatch',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'json',
  'json.ignore-parse-errors' = 'true'
);

-- Records stay text, so that they pass through byte for byte whatever their fields are.
CREATE TEMPORARY TABLE readings (
  record STRING,
  arrived AS PROCTIME()
) WITH (
  'connector' = 'kafka',
  'properties.bootstrap.servers' = 'localhost:9092',
  'topic' = 'readings',
  'properties.group.id' = 'edge-clean',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'raw'
);

CREATE TEMPORARY TABLE readings_clean (
  device STRING,
  record STRING
) WITH (
  'connector' = 'kafka',
  'properties.bootstrap.servers' = 'localhost:9092',
  'topic' = 'readings-clean',
  'key.format' = 'raw',
  'key.fields' = 'device',
  'value.format' = 'raw',
  'value.fields-include' = 'EXCEPT_KEY',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = 'edge-clean',
  -- The most that a broker allows by default.
  'properties.transaction.timeout.ms' = '900000',
  'properties.group.id' = 'edge-minutes',
  'properties.isolation.level' = 'read_committed',
  'scan.startup.mode' = 'earliest-offset'
);

-- The last record of a key is the truth, so a repeated one does no harm.
CREATE TEMPORARY TABLE device_minutes (
  device STRING,
  message STRING,
  window_start STRING,
  readings BIGINT,
  lowest DOUBLE,
  highest DOUBLE,
  mean DOUBLE,
  PRIMARY KEY (device, message, window_start) NOT ENFORCED
) WITH (
  'connector' = 'upsert-kafka',
  'properties.bootstrap.servers' = 'localhost:9092',
  'topic' = 'device-minutes',
  'key.format' = 'json',
  'value.format' = 'json'
);
