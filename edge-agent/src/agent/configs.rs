//! The config in force, and the steps from one to the next: a reload, and a remote version's trial and its end.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use edge_state::Folder;
use edge_sync::Download;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tracing::{info, warn};
use xxhash_rust::xxh3::xxh3_64;

use super::fetcher::{Fetched, Fetcher};
use super::first_config::FirstConfig;
use super::watcher::Watcher;
use super::wiring::Wiring;
use crate::cli::ConfigArgs;
use crate::config::changes::changes;
use crate::config::compose::Local;
use crate::config::fallback;
use crate::config::model::Config;
use crate::config::remote::{FILE_NAME, Versions};
use crate::keys::files::{MAX_FILE_BYTES, text_of};

pub struct Configs {
    args: ConfigArgs,
    pub config: Config,
    pub wiring: Wiring,
    pub watcher: Watcher,
    pub fetcher: Fetcher,
    folder: Folder,
    local: Local,
    versions: Versions,
    is_saved: bool,
    fallback: Option<PathBuf>,
    /// Why the fallback's config runs instead of the real one.
    fallback_problem: Option<String>,
    /// Why a trial cannot end.
    trial_problem: Option<String>,
    /// Why the remote file cannot be fetched.
    fetch_failure: Option<String>,
    /// When the trial began in this run, and the upstreams that have connected since.
    trial_began: Instant,
    connected: BTreeSet<String>,
}

fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}")
        .lines()
        .next()
        .unwrap_or_default()
        .into()
}

impl Configs {
    pub async fn start(
        args: ConfigArgs,
        first: FirstConfig,
        wiring: Wiring,
        folder: Folder,
    ) -> Result<Configs> {
        let fallback_problem = first
            .refusal
            .map(|why| format!("the config cannot run, so the last one that ran stands in: {why}"));
        fallback_problem
            .iter()
            .for_each(|problem| warn!("{problem}"));
        let mut configs = Configs {
            args,
            config: first.config.clone(),
            wiring,
            watcher: first.watcher,
            fetcher: Fetcher::default(),
            folder,
            local: first.local,
            versions: first.versions,
            is_saved: true,
            fallback: first.fallback,
            fallback_problem,
            trial_problem: None,
            fetch_failure: None,
            trial_began: Instant::now(),
            connected: BTreeSet::new(),
        };
        configs.versions.ask_again_if_invalid();
        configs.apply(first.config).await?;
        configs.settle().await;
        Ok(configs)
    }

    /// Applies all of it or, with an error, none.
    async fn apply(&mut self, config: Config) -> Result<Vec<String>> {
        let changes = changes(&self.config, &config)?;
        self.wiring.apply(&config).await?;
        self.watcher.watch(&config.files);
        (self.config, self.trial_problem) = (config, None);
        Ok(changes)
    }

    /// To be called after each step.
    async fn settle(&mut self) {
        let contents = std::mem::take(&mut self.config.contents);
        if let (Some(folder), None) = (self.fallback.clone(), &self.config.trial) {
            let text = self.local.text.clone();
            let saved = spawn_blocking(move || fallback::save(&folder, &text, &contents)).await;
            if let Ok(Err(error)) = saved {
                warn!("cannot keep this config as the fallback: {error:#}");
            }
        }
        self.show();
    }

    fn show(&mut self) {
        self.fetcher
            .follow(self.config.remote.as_ref(), self.versions.etag.clone());
        let remote = [&self.versions.refusal, &self.fetch_failure];
        let problems = remote.into_iter().filter(|_| self.config.remote.is_some());
        let mut running = self.wiring.registry.running();
        running.config_problems = problems
            .chain([&self.fallback_problem, &self.trial_problem])
            .flatten()
            .cloned()
            .collect();
        running.is_on_trial = self.config.trial.is_some();
    }

    async fn save(&mut self, versions: Versions) -> Result<()> {
        if versions != self.versions || !self.is_saved {
            let (folder, saved) = (self.folder.clone(), versions.clone());
            spawn_blocking(move || saved.save(&folder)).await??;
            (self.versions, self.is_saved) = (versions, true);
        }
        Ok(())
    }

    /// For a step that must be taken even on a full disk. Each poll tries again, and a restart takes the step anew.
    async fn save_if_possible(&mut self, versions: Versions) {
        if let Err(error) = self.save(versions.clone()).await {
            warn!("cannot save the state of the remote config: {error:#}");
            (self.versions, self.is_saved) = (versions, false);
        }
    }

    pub async fn reload(&mut self) -> Result<Vec<String>> {
        self.watcher.forget_changes();
        let (args, mut versions) = (self.args.clone(), self.versions.clone());
        let had_remote = self.config.remote.is_some();
        let (loaded, read) = spawn_blocking(move || {
            let mut read = Vec::new();
            let loaded = args.read_local().and_then(|local| {
                if !had_remote {
                    versions = args.stored_versions(&local)?;
                }
                Ok((args.compose(&local, &versions, &mut read)?, local, versions))
            });
            (loaded, read)
        })
        .await?;
        // Mending a file that only the refused config names must start another try.
        self.watcher
            .watch(&[&self.config.files[..], &read].concat());
        let (config, local, mut versions) = loaded?;
        let changes = self.apply(config).await?;
        (self.local, self.fallback_problem) = (local, None);
        if !had_remote {
            self.trial_began = Instant::now();
        }
        versions.ask_again_if_invalid();
        self.versions = versions;
        self.settle().await;
        Ok(changes)
    }

    pub async fn take(&mut self, fetched: Fetched) {
        self.save_if_possible(self.versions.clone()).await;
        let outcome = match fetched.outcome {
            Ok(Some(download)) => self.take_download(download, fetched.url_hash).await,
            Ok(None) => Ok(()),
            Err(failure) => Err(anyhow::anyhow!("{failure}")),
        };
        let failure = outcome
            .err()
            .map(|error| format!("cannot get the remote config: {}", first_line(&error)));
        if let Some(failure) = failure.as_ref().filter(|_| failure != self.fetch_failure) {
            warn!("{failure}");
        }
        self.fetch_failure = failure;
        self.show();
    }

    /// After an error the file is asked for again.
    async fn take_download(&mut self, download: Download, url_hash: u64) -> Result<()> {
        let seen = Versions {
            last_file: Some(download.bytes.as_deref().map_or(0, xxh3_64)),
            etag: download.etag.map(|etag| (url_hash, etag)),
            ..self.versions.clone()
        };
        if seen.last_file == self.versions.last_file {
            // Some servers give a new ETag each time, which is not worth a write.
            self.versions.etag = seen.etag;
            return Ok(());
        }
        let outcome = match self.prepare(download.bytes, seen.clone()).await {
            Ok((config, versions)) => {
                self.save(versions).await?;
                self.apply(config).await
            }
            Err(error) => Err(error),
        };
        self.wiring.registry.running().count_reload(outcome.is_ok());
        match outcome {
            Ok(changes) => {
                info!("a new remote config runs: {}", changes.join(", "));
                (self.trial_began, self.connected) = (Instant::now(), BTreeSet::new());
                self.settle().await;
                self.end_trial_if_due().await;
            }
            Err(error) => {
                let refusal = format!(
                    "the remote config is invalid, and changes nothing: {}",
                    first_line(&error)
                );
                warn!("{refusal}");
                let (refusal, was_rolled_back) = (Some(refusal), false);
                self.save_if_possible(Versions {
                    refusal,
                    was_rolled_back,
                    ..seen
                })
                .await;
            }
        }
        Ok(())
    }

    async fn prepare(
        &self,
        bytes: Option<Vec<u8>>,
        mut versions: Versions,
    ) -> Result<(Config, Versions)> {
        let bytes = bytes
            .with_context(|| format!("it is larger than {}", bytesize::ByteSize(MAX_FILE_BYTES)))?;
        let text = Some(text_of(FILE_NAME, &bytes)?);
        versions.on_trial = text.filter(|text| versions.confirmed.as_ref() != Some(text));
        versions.is_confirmed &= versions.on_trial.is_none();
        (
            versions.trial_starts,
            versions.refusal,
            versions.was_rolled_back,
        ) = (0, None, false);
        let (args, local) = (self.args.clone(), self.local.clone());
        spawn_blocking(move || {
            let config = args.compose(&local, &versions, &mut Vec::new())?;
            versions.unconfirmed = config.store.trial.unconfirmed.clone();
            Ok((config, versions))
        })
        .await?
    }

    /// Confirms the version on trial or rolls it back, if it is time for either.
    pub async fn end_trial_if_due(&mut self) {
        let (Some(trial), Some(remote)) = (&self.config.trial, &self.config.remote) else {
            return;
        };
        let mut missing = Vec::new();
        for name in &trial.upstreams {
            let health = self
                .wiring
                .registry
                .running()
                .upstreams
                .get(name)
                .map(|(_, it)| it.health());
            let health = health.unwrap_or_default();
            // A server may take the connection, and then refuse all that is sent.
            let last_error = health
                .last_error
                .filter(|(_, when)| *when >= self.trial_began.into_std());
            if health.connected && !(health.failing && last_error.is_some()) {
                self.connected.insert(name.clone());
            } else if !self.connected.contains(name) {
                missing.push((
                    name,
                    last_error.map_or(String::new(), |(error, _)| format!(": {error}")),
                ));
            }
        }
        let (mut versions, within) = (self.versions.clone(), remote.confirm_within);
        let next = match missing.first() {
            // It has been decided, but could not be applied.
            _ if versions.on_trial.is_none() && versions.is_confirmed => trial.if_confirmed.clone(),
            _ if versions.on_trial.is_none() => trial.if_rolled_back.clone(),
            None => {
                (versions.confirmed, versions.is_confirmed) = (versions.on_trial.take(), true);
                versions.unconfirmed.clear();
                let next = trial.if_confirmed.clone();
                self.save_if_possible(versions).await;
                info!("the remote config is confirmed");
                next
            }
            Some(_) if self.trial_began.elapsed() < within => return,
            Some((name, error)) => {
                let within = humantime::format_duration(within);
                versions.roll_back(format_args!(
                    "upstream {name} did not connect within {within}{error}"
                ));
                versions
                    .refusal
                    .iter()
                    .for_each(|refusal| warn!("{refusal}"));
                let next = trial.if_rolled_back.clone();
                self.save_if_possible(versions).await;
                next
            }
        };
        match self.apply(next).await {
            Ok(_) => self.settle().await,
            Err(error) => {
                let problem = format!("the version on trial runs on: {}", first_line(&error));
                if self.trial_problem.as_ref() != Some(&problem) {
                    warn!("{problem}");
                }
                self.trial_problem = Some(problem);
                self.show();
            }
        }
    }
}
