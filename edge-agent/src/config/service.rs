//! What a config asks for that the packaged unit, or its user, could not do. The user who runs `check` may well be able to.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use edge_sync::Target;
use nix::unistd::{Group, User};

use super::load::DEFAULT_DATA_DIR;
use super::model::Config;
use crate::sources::listen::Port;

const USER: &str = "edge-agent";
const CONFIG_FOLDER: &str = "/etc/edge-agent";
const DROP_INS: &str = "/etc/systemd/system/edge-agent.service.d/*.conf";
const WRITABLE: [&str; 3] = [DEFAULT_DATA_DIR, "/var/log/edge-agent", "/dev"];
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];
/// Of the files that one source's glob matches.
const MAX_TRIED_FILES: usize = 20;

/// The unit, with what its drop-ins grant.
struct Service {
    user: Option<User>,
    groups: Vec<u32>,
    writable: Vec<PathBuf>,
    has_low_ports: bool,
}

impl Service {
    fn on_this_machine() -> Service {
        let drop_ins = glob::glob(DROP_INS).into_iter().flatten().flatten();
        let text = String::from_iter(
            drop_ins.map(|path| std::fs::read_to_string(path).unwrap_or_default() + "\n"),
        );
        let granted = |key: &'static str| {
            let values = text
                .lines()
                .filter_map(move |line| line.trim().strip_prefix(key)?.strip_prefix('='));
            values.flat_map(str::split_whitespace)
        };
        let user = User::from_name(USER).ok().flatten();
        let own = user.iter().flat_map(|user| {
            nix::unistd::getgrouplist(c"edge-agent", user.gid).unwrap_or_default()
        });
        let named = granted("SupplementaryGroups").chain(["dialout"]);
        let named = named.filter_map(|name| Some(Group::from_name(name).ok()??.gid));
        let writable = granted("ReadWritePaths").map(|path| path.trim_start_matches(['-', '+']));
        Service {
            groups: own.chain(named).map(|group| group.as_raw()).collect(),
            user,
            writable: writable.chain(WRITABLE).map(PathBuf::from).collect(),
            has_low_ports: granted("AmbientCapabilities")
                .any(|name| name == "CAP_NET_BIND_SERVICE"),
        }
    }

    /// By the mode's bits, of which 4 is to read, 2 to write and 1 to enter. What does not exist is not checked.
    fn may(&self, bits: u32, path: &Path) -> bool {
        let allows = |bits: u32, path: &Path| {
            path.metadata().map_or(true, |found| {
                let is_owner = self
                    .user
                    .as_ref()
                    .is_some_and(|user| user.uid.as_raw() == found.uid());
                let shift = if is_owner {
                    6
                } else if self.groups.contains(&found.gid()) {
                    3
                } else {
                    0
                };
                found.mode() >> shift & bits == bits
            })
        };
        allows(bits, path) && path.ancestors().skip(1).all(|folder| allows(1, folder))
    }

    fn cannot_read(&self, path: &Path) -> Option<String> {
        match HIDDEN.iter().find(|folder| path.starts_with(folder)) {
            Some(folder) => Some(format!(
                "the service cannot see {}, or anything else in {folder}",
                path.display()
            )),
            None => (!self.may(4, path))
                .then(|| format!("the user {USER} may not read {}", path.display())),
        }
    }

    /// `folder` is where the file or folder at `path` is made.
    fn cannot_write(&self, path: &Path, folder: &Path) -> Option<String> {
        if !self
            .writable
            .iter()
            .any(|writable| path.starts_with(writable))
        {
            let (path, folder) = (path.display(), folder.display());
            return Some(format!(
                "{path} is read-only for the service, unless it gets ReadWritePaths={folder}"
            ));
        }
        let may_write = self.may(2, if path.exists() { path } else { folder });
        (!may_write).then(|| format!("the user {USER} may not write {}", path.display()))
    }
}

/// Paths are checked only for a config that lies where the service's does, or that has its data folder.
pub fn warnings(config: &Config) -> Vec<String> {
    let service = Service::on_this_machine();
    let ports = config
        .sources
        .values()
        .filter_map(|source| source.input.port());
    let low = ports.chain(config.own_ports()).filter(|port| {
        let (Port::Tcp(address) | Port::Udp(address)) = port;
        (1..1024).contains(&address.port()) && !service.has_low_ports
    });
    let mut warnings = Vec::from_iter(low.map(|port| {
        format!(
            "{port} has a port below 1024, which the service can use only with CAP_NET_BIND_SERVICE"
        )
    }));
    let (own, named) = config.files.split_at(1);
    let is_installed = own[0].starts_with(CONFIG_FOLDER);
    if !is_installed && !config.data_dir.starts_with(DEFAULT_DATA_DIR) {
        return warnings;
    }
    // A config that is yet to be installed takes the files beside it along.
    let is_in_place = |path: &&PathBuf| {
        is_installed
            || own[0]
                .parent()
                .is_none_or(|folder| !path.starts_with(folder))
    };
    let mut read = Vec::from_iter(own.iter().chain(named).filter(is_in_place).cloned());
    for source in config
        .sources
        .values()
        .filter(|source| ["file", "serial"].contains(&source.kind))
    {
        read.extend(
            glob::glob(&source.input.address())
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_TRIED_FILES),
        );
    }
    read.sort();
    read.dedup();
    warnings.extend(read.iter().filter_map(|path| service.cannot_read(path)));
    warnings.extend(service.cannot_write(&config.data_dir, &config.data_dir));
    for upstream in config.upstreams.values() {
        if let Target::File(path) = &upstream.forwarding.target {
            warnings.extend(service.cannot_write(path, path.parent().unwrap_or(path)));
        }
    }
    warnings
}
