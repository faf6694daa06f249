//! Puts a config together: the local file, a remote version over that, `--set` over both, and the environment.

use std::path::{Path, PathBuf};

use edge_codec::{Node, invisible_characters};
use edge_state::Upstream;

use super::hash;
use super::load::{DEFAULT_DATA_DIR, data_dir};
use super::model::{Config, Trial};
use super::remote::{self, REMOTE_KEYS, Versions};
use crate::cli::ConfigArgs;
use crate::keys::files::{Copies, Files, read_document};
use crate::keys::values::Result;
use crate::rules::config::{RuleConfig, RuleKind};

const DEFAULT_PATH: &str = "/etc/edge-agent/config.toml";

/// The local config's text. If it is the fallback's, its files are read from there too.
#[derive(Clone, Default)]
pub struct Local {
    pub text: String,
    pub copies: Copies,
    pub is_fallback: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into())
}

impl ConfigArgs {
    pub fn path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    pub fn is_absent(&self) -> bool {
        self.config.is_none() && self.path().try_exists().is_ok_and(|exists| !exists)
    }

    pub fn read_local(&self) -> Result<Local> {
        Ok(Local {
            text: read_document(self.path())?,
            ..Local::default()
        })
    }

    fn overridden(&self, mut root: Node) -> Result<Node> {
        self.set
            .iter()
            .try_for_each(|(key, value)| root.set(key, value))?;
        Ok(root)
    }

    fn document(&self, text: &str) -> Result<Node> {
        self.overridden(Node::parse(&self.path().to_string_lossy(), text)?)
    }

    /// As the agent would run it now.
    pub fn load(&self) -> Result<Config> {
        let local = self.read_local()?;
        let versions = self.stored_versions(&local);
        let mut config = self.compose(
            &local,
            &versions.clone().unwrap_or_default(),
            &mut Vec::new(),
        )?;
        config.warnings.extend(
            versions
                .err()
                .map(|error| format!("only the local config is checked, not {error}")),
        );
        Ok(config)
    }

    /// None count unless the config has `[remote_config]`.
    pub fn stored_versions(&self, local: &Local) -> Result<Versions> {
        let root = self.document(&local.text)?;
        match root.get("remote_config") {
            Some(_) => Versions::load(&self.data_dir_in(&root)?),
            None => Ok(Versions::default()),
        }
    }

    /// The files that were looked at are added to `read`, whatever comes of it.
    pub fn compose(
        &self,
        local: &Local,
        versions: &Versions,
        read: &mut Vec<PathBuf>,
    ) -> Result<Config> {
        let confirmed = self.with_version(local, versions.confirmed.as_deref(), read);
        let next = (versions.on_trial.as_deref())
            .map(|text| self.with_version(local, Some(text), read))
            .transpose()?;
        // A confirmed version that has become invalid cannot be rolled back to, and must not block the version that fixes it.
        let mut config = confirmed.or_else(|error| next.clone().ok_or(error))?;
        config.store.trial.unconfirmed = versions.unconfirmed.clone();
        config.store.trial.is_confirmed = versions.is_confirmed;
        Ok(match next.filter(|next| next.remote.is_some()) {
            Some(next) => on_trial(next, config),
            None => config,
        })
    }

    fn with_version(
        &self,
        local: &Local,
        remote: Option<&str>,
        read: &mut Vec<PathBuf>,
    ) -> Result<Config> {
        let mut files = Files::beside(self.path());
        files.copies = local.copies.clone();
        let config = self.document(&local.text).and_then(|mut written| {
            let warnings = invisible_characters(&self.path().to_string_lossy(), &local.text);
            warnings.into_iter().for_each(|warning| files.warn(warning));
            if let Some(text) = remote.filter(|_| written.get("remote_config").is_some()) {
                let remote = Node::parse(remote::FILE_NAME, text)?;
                remote.allow(&REMOTE_KEYS)?;
                written.lay_under(&remote)?;
                written = self.overridden(written)?;
            }
            let mut root = written.clone();
            root.fill_in_variables(&variable)?;
            let mut config = Config::parse(&root, &mut files)?;
            config.store.trial.is_fallback = local.is_fallback;
            let hash = hash::of(&written, &config.contents);
            Ok(Config { hash, ..config })
        });
        read.append(&mut files.read);
        config
    }

    /// Only the data folder, so that an agent can still be reached while its config is broken.
    pub fn data_dir(&self) -> Result<PathBuf> {
        let text = if self.is_absent() {
            String::new()
        } else {
            read_document(self.path())?
        };
        let own_line = text
            .lines()
            .find(|line| line.trim_start().starts_with("data_dir"));
        let root = self.document(&text).or_else(|error| match own_line {
            Some(line) => self.document(line).map_err(|_| error),
            None => self
                .document("")
                .ok()
                .filter(|_| Path::new(DEFAULT_DATA_DIR).exists())
                .ok_or(error),
        });
        self.data_dir_in(&root?)
    }

    /// Other keys may name variables that only the service has.
    fn data_dir_in(&self, root: &Node) -> Result<PathBuf> {
        let mut node = root.get("data_dir").cloned();
        node.iter_mut()
            .try_for_each(|node| node.fill_in_variables(&variable))?;
        data_dir(node.as_ref(), &Files::beside(self.path()))
    }
}

/// What runs until `new` is confirmed. It gives up nothing that `old` would have delivered.
fn on_trial(mut new: Config, mut old: Config) -> Config {
    let changed = new
        .upstreams
        .iter()
        .filter(|(name, it)| old.upstreams.get(*name) != Some(it));
    let upstreams = Vec::from_iter(changed.map(|(name, _)| name.clone()));
    let added = upstreams
        .iter()
        .filter(|name| !old.upstreams.contains_key(*name));
    old.store.trial.unconfirmed.extend(added.cloned());
    old.store.trial.is_confirmed = false;

    let mut running = new.clone();
    running.store.trial = old.store.trial.clone();
    let is_disturbed = old.upstreams.iter().filter(|(name, old)| {
        new.upstreams
            .get(*name)
            .is_none_or(|new| !new.delivers_alike(old))
    });
    let held = is_disturbed.map(|(_, upstream)| held_during_trial(&upstream.routing, &new, &old));
    running.store.trial.held = held.collect();
    // A new upstream begins in the kept history, which must still give way to senders.
    for upstream in &mut running.store.upstreams {
        let is_new = !old.upstreams.contains_key(&upstream.name);
        upstream.required &= !is_new || new.store.keep.is_zero();
    }
    let drops = |rule: &RuleConfig| matches!(rule.kind, RuleKind::Drop { .. });
    running
        .rules
        .retain(|name, rule| !drops(rule) || old.rules.get(name) == Some(rule));
    let (store, before) = (&mut running.store, &old.store);
    (store.dedup_mode, store.horizon) = (before.dedup_mode, before.horizon);
    (store.dedup_max_bytes, store.max_devices) = (before.dedup_max_bytes, before.max_devices);

    for (name, source) in &new.sources {
        let former = source.renamed_from.as_ref();
        if let Some(former) = former.and_then(|former| old.sources.get_mut(former)) {
            former.renamed_from = Some(name.clone());
        }
    }
    new.store.trial.is_confirmed = true;
    running.trial = Some(Box::new(Trial {
        upstreams,
        if_confirmed: new,
        if_rolled_back: old,
    }));
    running
}

/// It is also owed the sources that the trial brings in for it, or renames.
fn held_during_trial(upstream: &Upstream, new: &Config, old: &Config) -> Upstream {
    let takes = |upstream: &Upstream, name: &String| {
        (upstream.sources.as_ref()).is_none_or(|sources| sources.contains(name))
    };
    let successor = new.upstreams.get(&upstream.name);
    let added = new.sources.iter().filter(|(name, source)| {
        !old.sources.contains_key(*name)
            && (successor.is_some_and(|it| takes(&it.routing, name))
                || (source.renamed_from.as_ref()).is_some_and(|former| takes(upstream, former)))
    });
    let mut held = upstream.clone();
    if let Some(sources) = &mut held.sources {
        sources.extend(added.map(|(name, _)| name.clone()));
    }
    held
}
