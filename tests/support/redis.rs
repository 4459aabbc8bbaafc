use std::process::Command;
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{Process, free_port, wait_for_port, wait_until};

/// `redis-server`, or the program that `REDIS_SERVER` names.
pub struct Redis {
    pub port: u16,
    pub process: Process,
    pub folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `config` is lines of `redis.conf`.
    pub fn with(config: &str) -> Self {
        Self::on_port(free_port(), config)
    }

    pub fn on_port(port: u16, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let storage = if config.starts_with("sentinel") {
            ""
        } else {
            "save \"\"\nrepl-diskless-sync-delay 0\n"
        };
        std::fs::write(
            folder.path().join("redis.conf"),
            format!("bind 127.0.0.1\nport {port}\n{storage}{config}\n"),
        )
        .unwrap();
        Self {
            port,
            process: Self::spawn(&folder, port),
            folder,
        }
    }

    fn spawn(folder: &TempDir, port: u16) -> Process {
        let mut command =
            Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned()));
        let is_sentinel = std::fs::read_to_string(folder.path().join("redis.conf"))
            .unwrap()
            .contains("sentinel monitor");
        command
            .current_dir(folder)
            .arg("redis.conf")
            .args(is_sentinel.then_some("--sentinel"));
        let mut process = Process::spawn(&mut command);
        wait_for_port(&mut process, port);
        process
    }

    /// It comes back empty.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.folder, self.port);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        command.query(
            &mut redis::Client::open(self.url())?
                .get_connection_with_timeout(Duration::from_secs(10))?,
        )
    }

    /// `command` is split at spaces.
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_query(redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()))
            .unwrap()
    }

    pub fn run(&self, command: &str) {
        self.query::<redis::Value>(command);
    }

    /// The counters' keys, which are all but the roster of replicas and the probes.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys: Vec<Vec<u8>> = self.query("KEYS *");
        keys.retain(|key| !key.windows(5).any(|part| part == b"{all}") && !key.ends_with(b"probe"));
        keys
    }

    /// Stops the server where it is, until [`Self::thaw`].
    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.signal(rustix::process::Signal::CONT);
    }

    /// Those that decided something.
    pub fn script_calls(&self) -> u64 {
        self.calls_of("evalsha")
    }

    /// Those that did not fail.
    pub fn calls_of(&self, command: &str) -> u64 {
        // In a failover the sentinel closes every client's connection, this one too.
        let stats = self
            .try_query(redis::cmd("INFO").arg("commandstats"))
            .unwrap_or_else(|_| self.query::<String>("INFO commandstats"));
        let calls = |line: &str| {
            let fields = line.strip_prefix(&format!("cmdstat_{command}:"))?;
            let field = |name: &str| {
                fields
                    .split(',')
                    .find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok())
            };
            Some(field("calls=")? - field("failed_calls=")?)
        };
        stats.lines().filter_map(calls).sum()
    }

    pub fn wait_until_in_sync(&self) {
        wait_until("the replica is in sync", || {
            self.query::<String>("INFO replication")
                .contains("master_link_status:up")
        });
    }
}

/// A primary, its replica and one sentinel.
pub struct Sentinels {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinel: Redis,
}

impl Sentinels {
    pub fn start() -> Self {
        let primary = Redis::start();
        let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port));
        replica.wait_until_in_sync();
        let sentinel = Redis::with(&format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
            primary.port
        ));
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<std::collections::HashMap<String, String>> =
                sentinel.query("SENTINEL REPLICAS main");
            replicas
                .iter()
                .any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        });
        Self {
            primary,
            replica,
            sentinel,
        }
    }

    /// The first sentinel listed is not there.
    pub fn url(&self) -> String {
        format!(
            "redis+sentinel://127.0.0.1:{},{}/main",
            free_port(),
            self.sentinel.address()
        )
    }
}

/// Three primaries with a third of the slots each, and perhaps a replica of the first.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::of(3, 60_000)
    }

    /// The fourth node is the replica.
    pub fn with_replica() -> Self {
        let cluster = Self::of(4, 2_000);
        cluster.nodes[3].run(&format!("CLUSTER REPLICATE {}", cluster.id(0)));
        cluster.nodes[3].wait_until_in_sync();
        let replicates = format!("slave {}", cluster.id(0));
        wait_until("every node knows the replica", || {
            cluster
                .nodes
                .iter()
                .all(|node| node.query::<String>("CLUSTER NODES").contains(&replicates))
        });
        cluster
    }

    fn of(size: usize, node_timeout_ms: u32) -> Self {
        let bus_ports: Vec<u16> = (0..size).map(|_| free_port()).collect();
        let config = |bus| {
            format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout {node_timeout_ms}"
            )
        };
        let nodes: Vec<Redis> = bus_ports
            .iter()
            .map(|bus| Redis::with(&config(bus)))
            .collect();
        for (index, range) in ["0 5460", "5461 10922", "10923 16383"]
            .into_iter()
            .enumerate()
        {
            nodes[index].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            nodes[index].run(&format!("CLUSTER ADDSLOTSRANGE {range}"));
        }
        for (index, node) in nodes.iter().enumerate() {
            (0..index).for_each(|other| {
                node.run(&format!(
                    "CLUSTER MEET 127.0.0.1 {} {}",
                    nodes[other].port, bus_ports[other]
                ))
            });
        }
        wait_until("the cluster has formed", || {
            nodes.iter().all(|node| {
                let (info, known): (String, String) =
                    (node.query("CLUSTER INFO"), node.query("CLUSTER NODES"));
                info.contains("cluster_state:ok")
                    && known.lines().count() == size
                    && !known.contains("handshake")
            })
        });
        Self { nodes }
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].query("CLUSTER MYID")
    }

    pub fn url(&self) -> String {
        format!(
            "redis+cluster://{},{}",
            self.nodes[0].address(),
            self.nodes[1].address()
        )
    }
}
