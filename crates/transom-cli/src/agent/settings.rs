//! The agent's settings: one TOML file, overridden by the environment and then by flags.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use transom_agent::{Config, HostDevices, Key, Quotas};

use super::values::{Endpoint, LogFormat, NodeName, Partition, Seconds, Text, Within};

const MAX_FILE: u64 = 1 << 20;

/// Each is a flag, a variable and a key of the file.
#[derive(clap::Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where ranks connect: a path, or @NAME [default: /run/transom/agent.sock]
    #[arg(long, env = "TRANSOM_SOCKET", value_name = "PATH")]
    pub socket: Option<String>,
    /// Where other agents connect [default: 0.0.0.0:7477 with a key, else loopback]
    #[arg(long, env = "TRANSOM_LISTEN", value_name = "ADDRESS")]
    listen: Option<Text<Endpoint>>,
    /// This node's IP address for other nodes [default: the one that they connect by]
    #[arg(long, env = "TRANSOM_ADDRESS", value_name = "IP")]
    pub address: Option<IpAddr>,
    /// What metrics and `transom status` call this node [default: its host name]
    #[arg(long, env = "TRANSOM_NODE_NAME", value_name = "NAME")]
    node_name: Option<Text<NodeName>>,
    /// Serve /metrics, /healthz and /readyz at this HOST:PORT
    #[arg(long, env = "TRANSOM_METRICS", value_name = "ADDRESS")]
    metrics: Option<Text<Endpoint>>,
    /// The cluster key, from `transom keygen`
    #[arg(long, env = "TRANSOM_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The RDMA devices to use [default: all]
    #[arg(long, env = "TRANSOM_DEVICES", value_name = "NAME,...", value_delimiter = ',')]
    devices: Option<Vec<String>>,
    /// The most devices that a job uses at once [default: all, up to 4]
    #[arg(long, env = "TRANSOM_RAILS", value_name = "N")]
    rails: Option<Text<NonZeroUsize>>,
    /// The libfabric provider, such as efa [default: the best]
    #[arg(long, env = "TRANSOM_PROVIDER", value_name = "NAME")]
    provider: Option<String>,
    /// The GID table entry to send from [default: the best]
    #[arg(long, env = "TRANSOM_GID_INDEX", value_name = "N")]
    gid_index: Option<Text<u8>>,
    /// The InfiniBand partition, such as 0x8001 [default: the port's first]
    #[arg(long, env = "TRANSOM_PARTITION_KEY", value_name = "KEY")]
    partition_key: Option<Text<Partition>>,
    /// The InfiniBand service level or RoCE priority, 0 to 15
    #[arg(long, env = "TRANSOM_SERVICE_LEVEL", value_name = "N")]
    service_level: Option<Text<Within<0, 15>>>,
    /// The IP traffic class of RoCE v2: four times the DSCP, plus the ECN bits
    #[arg(long, env = "TRANSOM_TRAFFIC_CLASS", value_name = "N")]
    traffic_class: Option<Text<u8>>,
    /// A verbs link fails after seven waits of 4.096 µs times 2 to this power, 1 to 31
    #[arg(long, env = "TRANSOM_ACK_TIMEOUT", value_name = "N")]
    ack_timeout: Option<Text<Within<1, 31>>>,
    /// How long a job's first rank waits for its last [default: 600]
    #[arg(long, env = "TRANSOM_JOIN_TIMEOUT", value_name = "SECONDS")]
    join_timeout: Option<Text<Seconds>>,
    /// How long a node may be silent before it counts as lost [default: 4]
    #[arg(long, env = "TRANSOM_NODE_TIMEOUT", value_name = "SECONDS")]
    node_timeout: Option<Text<Seconds>>,
    /// The bytes that each user may pin [default: 90% of memory]
    #[arg(long, env = "TRANSOM_MAX_PINNED_BYTES", value_name = "N")]
    max_pinned_bytes: Option<Text<u64>>,
    /// The bytes of the agent's own memory that each user's jobs may take [default: 25% of memory]
    #[arg(long, env = "TRANSOM_MAX_HEAP_BYTES", value_name = "N")]
    max_heap_bytes: Option<Text<u64>>,
    /// The segments that each user may share [default: 65536]
    #[arg(long, env = "TRANSOM_MAX_SEGMENTS", value_name = "N")]
    max_segments: Option<Text<u64>>,
    /// The connections that each user may hold [default: 4096]
    #[arg(long, env = "TRANSOM_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<Text<u64>>,
    /// The jobs that each user may run [default: 256]
    #[arg(long, env = "TRANSOM_MAX_JOBS", value_name = "N")]
    max_jobs: Option<Text<u64>>,
    /// off, error, warn, info, debug or trace [default: info]
    #[arg(long, env = "TRANSOM_LOG", value_name = "LEVEL")]
    pub log: Option<Text<LevelFilter>>,
    /// text or json [default: text]
    #[arg(long, env = "TRANSOM_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<Text<LogFormat>>,
}

impl Settings {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<Self> {
            let mut text = String::new();
            File::open(path)?.take(MAX_FILE + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= MAX_FILE, "it is over {MAX_FILE} bytes long");
            Ok(toml::from_str(&text)?)
        };
        read().with_context(|| format!("cannot use the configuration {}", path.display()))
    }

    /// These settings, with those of `file` where these say nothing.
    pub fn over(self, file: Self) -> Self {
        macro_rules! merge {
            ($($field:ident)*) => { Self { $($field: self.$field.or(file.$field)),* } };
        }
        merge!(
            socket listen address node_name metrics key_file devices rails provider gid_index
            partition_key service_level traffic_class ack_timeout join_timeout node_timeout
            max_pinned_bytes max_heap_bytes max_segments max_connections max_jobs log log_format
        )
    }

    /// A system agent's configuration.
    pub fn system(&self, device_index: Option<usize>) -> anyhow::Result<Config> {
        let common = self.common(device_index);
        let quotas = Quotas {
            pinned_bytes: self.max_pinned_bytes.map_or(common.quotas.pinned_bytes, |Text(n)| n),
            heap_bytes: self.max_heap_bytes.map_or(common.quotas.heap_bytes, |Text(n)| n),
            segments: self.max_segments.map_or(common.quotas.segments, |Text(n)| n),
            connections: self.max_connections.map_or(common.quotas.connections, |Text(n)| n),
            jobs: self.max_jobs.map_or(common.quotas.jobs, |Text(n)| n),
        };
        Ok(Config {
            socket: self.socket.clone().unwrap_or(common.socket),
            metrics: self.metrics.map(|Text(Endpoint(address))| address),
            key: self.key_file.as_deref().map(Key::load).transpose()?,
            quotas,
            ..common
        })
    }

    /// The configuration of a private agent, which has no use for the other settings.
    pub fn private(&self, device_index: Option<usize>, secret: &str) -> Config {
        let (socket, key) = ("private".into(), Some(Key::from_secret(secret)));
        Config { socket, key, quotas: Quotas::UNLIMITED, ..self.common(device_index) }
    }

    /// The devices to use. `index` is the node's position among several on this machine.
    pub fn devices(&self, index: Option<usize>) -> HostDevices {
        HostDevices { settings: self.fabric(), index, rails: self.rails.map(|Text(n)| n) }
    }

    fn fabric(&self) -> transom_fabric::Settings {
        let default = transom_fabric::Settings::default();
        let names = self.devices.iter().flatten().map(|name| name.trim().to_owned());
        transom_fabric::Settings {
            devices: names.filter(|name| !name.is_empty()).collect(),
            provider: self.provider.as_deref().map(|name| name.trim().into()),
            gid_index: self.gid_index.map(|Text(n)| n),
            partition_key: self.partition_key.map(|Text(Partition(key))| key),
            service_level: self.service_level.map_or(default.service_level, |Text(Within(n))| n),
            traffic_class: self.traffic_class.map_or(default.traffic_class, |Text(n)| n),
            ack_timeout: self.ack_timeout.map_or(default.ack_timeout, |Text(Within(n))| n),
            ..default
        }
    }

    fn common(&self, index: Option<usize>) -> Config {
        let default = Config::default();
        let seconds = |set: Option<Text<Seconds>>| set.map(|Text(Seconds(time))| time);
        let host = self.node_name.clone().map_or(default.node_name, |Text(NodeName(name))| name);
        Config {
            node_name: index.map_or(host.clone(), |index| format!("{host}/{index}")),
            listen: self.listen.map(|Text(Endpoint(address))| address),
            address: self.address,
            devices: Arc::new(self.devices(index)),
            join_timeout: seconds(self.join_timeout).unwrap_or(default.join_timeout),
            node_timeout: seconds(self.node_timeout).unwrap_or(default.node_timeout),
            ..default
        }
    }
}
