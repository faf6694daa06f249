//! Sources. Each finds its partitions and gives each a reader, which feeds chunks to the commit thread.

mod cutter;
mod feed;
mod file;
mod follower;
mod mqtt;
mod serial;
mod stats;
mod stream;
mod tcp;
mod tcp_client;
mod udp;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};

pub use self::cutter::Cutter;
pub use self::feed::{Context, Feed, Orders};
pub use self::stats::{Counts, SourceStats};
use crate::config::Input;

const ACCEPT_BACKLOG: i32 = 4096;
const UDP_BUFFER_BYTES: usize = 4 << 20;

/// An address to listen on. Its socket passes from one config to the next without ever closing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Port {
    Tcp(SocketAddr),
    Udp(SocketAddr),
}

impl Port {
    pub fn of(input: &Input) -> Option<Port> {
        match input {
            Input::Tcp(tcp) => Some(Port::Tcp(tcp.listen)),
            Input::Udp(udp) => Some(Port::Udp(udp.listen)),
            _ => None,
        }
    }

    pub fn bind(self) -> io::Result<Socket> {
        let (Port::Tcp(address) | Port::Udp(address)) = self;
        let open = || {
            let stream = matches!(self, Port::Tcp(_));
            let socket =
                Socket::new(Domain::for_address(address), if stream { Type::STREAM } else { Type::DGRAM }, None)?;
            socket.set_nonblocking(true)?;
            socket.set_reuse_address(stream)?;
            // A gateway must start before its interface has the address.
            if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
            socket.bind(&address.into())?;
            if stream { socket.listen(ACCEPT_BACKLOG) } else { socket.set_recv_buffer_size(UDP_BUFFER_BYTES) }?;
            Ok(socket)
        };
        open().map_err(|error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
    }
}

/// Runs a source until it is told to stop or, if `bounded`, has read its files. Returns whether all went well.
pub async fn run(context: Arc<Context>, input: Input, socket: Option<Socket>, bounded: bool) -> io::Result<bool> {
    let socket = || socket.ok_or(io::ErrorKind::NotConnected);
    match input {
        Input::Tcp(config) => tcp::run(context, config, TcpListener::from_std(socket()?.into())?).await,
        Input::Udp(config) => udp::run(context, config, UdpSocket::from_std(socket()?.into())?).await,
        Input::TcpClient(config) => tcp_client::run(context, config).await,
        Input::Serial(config) => serial::run(context, config).await,
        Input::Mqtt(config) => mqtt::run(context, config).await,
        Input::File { glob } => return Ok(file::run(context, glob, bounded).await),
    }
    Ok(true)
}

/// The paths that match a glob now, by name.
async fn matching(pattern: &str) -> Vec<(PathBuf, std::fs::Metadata)> {
    let pattern = pattern.to_owned();
    let scan = move || {
        let paths = glob::glob(&pattern).into_iter().flatten().flatten();
        paths.filter_map(|path| path.metadata().ok().map(|metadata| (path, metadata))).collect()
    };
    tokio::task::spawn_blocking(scan).await.unwrap_or_default()
}
