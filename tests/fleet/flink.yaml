# A small cluster on loopback. tests/src/flink.rs adds ports and paths.
jobmanager.rpc.address: 127.0.0.1
jobmanager.bind-host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.numberOfTaskSlots: 4
parallelism.default: 2

# Flink's start scripts would derive these.
taskmanager.cpu.cores: 2
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 512m
taskmanager.memory.task.off-heap.size: 0m
taskmanager.memory.managed.size: 512m
taskmanager.memory.network.min: 64m
taskmanager.memory.network.max: 64m
taskmanager.memory.jvm-metaspace.size: 256m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m

# For a busy machine.
pekko.ask.timeout: 120 s
pekko.startup-timeout: 120 s
pekko.lookup.timeout: 120 s
pekko.tcp.timeout: 120 s
heartbeat.timeout: 180 s
restart-strategy.exponential-delay.max-backoff: 5 s
