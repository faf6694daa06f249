//! The thread that runs one upstream: connect, pump batches, back off, again.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use edge_state::DeliveryState;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::delivery::Delivery;
use super::settings::Settings;
use crate::failure::{Failure, FailureKind};
use crate::lookup::tags::Tags;
use crate::net::metered::count_this_thread_in;
use crate::retry::Backoff;
use crate::transport::WithTransport;
use crate::transport::link::{Event, Limits, Link, Transport};

/// These can share one write, which spares both sides wake-ups. Then the link moves while the next are formed.
const BATCHES_A_TURN: usize = 4;
/// How long a stop waits for answers to what is in flight, so that a restart need not repeat it.
const STOP_GRACE: Duration = Duration::from_millis(1200);
/// A connection that lasted this long starts the backoff afresh even if it carried nothing.
const STABLE: Duration = Duration::from_secs(60);
/// A drain has little time, so it retries at least this often.
const HURRIED_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    pub connected: bool,
    pub paused: bool,
    /// The last failure and when it was, and whether anything has been accepted since.
    pub last_error: Option<(String, std::time::Instant)>,
    pub failing: bool,
    /// Why the upstream refuses alerts, while it keeps doing so. It may take readings meanwhile.
    pub alert_refusal: Option<String>,
    pub failures: u64,
    pub sent_bytes: u64,
    /// An estimate of what its connections have carried both ways, with TCP and TLS. For a file, what was written.
    pub link_bytes: u64,
    /// Batches that the broker accepted with no subscriber to pass them to.
    pub unheard_batches: u64,
}

#[derive(Clone, Copy, Default)]
struct Controls {
    paused: bool,
    hurry: bool,
    stop: bool,
}

/// What a forwarder needs of the agent around it.
#[derive(Clone)]
#[non_exhaustive]
pub struct ForwarderContext {
    pub(crate) delivery_state: Arc<DeliveryState>,
    pub tags: Tags,
    /// Gives the gateway's status as JSON.
    pub status: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
}

impl ForwarderContext {
    /// With no look-ups, and an empty status.
    pub fn new(delivery_state: Arc<DeliveryState>) -> ForwarderContext {
        ForwarderContext {
            delivery_state,
            tags: Tags::default(),
            status: Arc::new(Vec::new),
        }
    }
}

/// Dropping this stops the thread too, without waiting.
pub struct Forwarder {
    controls: watch::Sender<Controls>,
    health: Arc<Mutex<Health>>,
    link_bytes: Arc<AtomicU64>,
    ended: oneshot::Receiver<()>,
}

impl Forwarder {
    /// `health` carries the counters and the pause over from an earlier forwarder of this name.
    pub fn start(
        settings: Settings,
        context: impl Into<ForwarderContext>,
        health: Health,
    ) -> std::io::Result<Forwarder> {
        let context = context.into();
        let (controls, controlled) = watch::channel(Controls {
            paused: health.paused,
            ..Controls::default()
        });
        let link_bytes = Arc::new(AtomicU64::new(health.link_bytes));
        let meter = link_bytes.clone();
        let health = Arc::new(Mutex::new(Health {
            connected: false,
            alert_refusal: None,
            ..health
        }));
        let (ending, ended) = oneshot::channel::<()>();
        let committed = Arc::new(Notify::new());
        let wake = committed.clone();
        context
            .delivery_state
            .on_commit(&settings.name, move || wake.notify_one());
        // Reading the spool blocks, and so may a file upstream: neither must hold up a source.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut worker = Worker {
            settings,
            context,
            controls: controlled,
            committed,
            health: health.clone(),
            epoch: Instant::now(),
        };
        std::thread::Builder::new()
            .name("forward".into())
            .spawn(move || {
                count_this_thread_in(meter);
                worker.supervise(&runtime);
                runtime.shutdown_background();
                drop((worker, ending));
            })?;
        Ok(Forwarder {
            controls,
            health,
            link_bytes,
            ended,
        })
    }

    pub fn health(&self) -> Health {
        let health = lock(&self.health).clone();
        Health {
            paused: self.controls.borrow().paused,
            link_bytes: self.link_bytes.load(Relaxed).max(health.sent_bytes),
            ..health
        }
    }

    pub fn set_paused(&self, paused: bool) {
        self.controls
            .send_modify(|controls| controls.paused = paused);
    }

    /// Sends without waiting to fill batches, and ends a backoff at once.
    pub fn hurry(&self) {
        self.controls
            .send_if_modified(|controls| !std::mem::replace(&mut controls.hurry, true));
    }

    /// Tells the thread to stop now; the future waits briefly for it.
    pub fn stop(self) -> impl Future<Output = ()> {
        self.controls.send_modify(|controls| controls.stop = true);
        let ended = timeout(STOP_GRACE + Duration::from_millis(300), self.ended);
        async move { drop(ended.await) }
    }
}

fn lock(health: &Mutex<Health>) -> MutexGuard<'_, Health> {
    health.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Worker {
    settings: Settings,
    context: ForwarderContext,
    controls: watch::Receiver<Controls>,
    committed: Arc<Notify>,
    health: Arc<Mutex<Health>>,
    epoch: Instant,
}

impl WithTransport for Worker {
    /// `Ok` when told to stop.
    type Outcome = Result<(), Failure>;

    async fn run(&mut self, transport: &impl Transport) -> Self::Outcome {
        self.forward(transport).await
    }
}

impl Worker {
    /// Runs until told to stop, and starts afresh from the upstream's position after a panic.
    fn supervise(&mut self, runtime: &tokio::runtime::Runtime) {
        let (target, mut backoff) = (
            self.settings.target.clone(),
            Backoff::new(self.settings.retry),
        );
        loop {
            let failure =
                match catch_unwind(AssertUnwindSafe(|| runtime.block_on(target.run(self)))) {
                    Ok(Ok(())) => return,
                    Ok(Err(failure)) => failure,
                    Err(_) => Failure::broken(
                        "its forwarder has panicked, which is a fault in edge-agent; see the log",
                    ),
                };
            lock(&self.health).connected = false;
            self.report(&failure);
            if !runtime.block_on(self.wait(backoff.next_delay())) {
                return;
            }
        }
    }

    /// A change of the controls ends the wait. Returns false when told to stop.
    async fn wait(&mut self, delay: Duration) -> bool {
        let is_dropped = timeout(delay, self.controls.changed())
            .await
            .is_ok_and(|changed| changed.is_err());
        !is_dropped && !self.controls.borrow().stop
    }

    async fn forward<T: Transport>(&mut self, transport: &T) -> Result<(), Failure> {
        let ForwarderContext {
            delivery_state,
            tags,
            ..
        } = &self.context;
        let mut delivery = Delivery::new(
            &self.settings,
            delivery_state.clone(),
            transport.layout(),
            tags,
        )?;
        let mut backoff = Backoff::new(self.settings.retry);
        loop {
            let began = Instant::now();
            let Err(failure) = self.connection(transport, &mut delivery).await else {
                return Ok(());
            };
            self.report(&failure);
            if delivery.is_proven() || began.elapsed() > STABLE + self.settings.ack_timeout {
                backoff.reset();
            }
            let is_settled = delivery.failed(failure.kind, self.epoch.elapsed());
            lock(&self.health).alert_refusal =
                delivery.refuses_alerts().then(|| failure.to_string());
            let _ = delivery.restart();
            let delay = match failure.kind {
                _ if is_settled => Duration::ZERO,
                FailureKind::Refused(Some(asked)) | FailureKind::Unavailable(Some(asked)) => {
                    backoff.next_delay().max(asked)
                }
                _ if self.controls.borrow().hurry => backoff.next_delay().min(HURRIED_DELAY),
                _ => backoff.next_delay(),
            };
            if !self.wait(delay).await {
                return Ok(());
            }
        }
    }

    /// One connection from its start to its failure, or `Ok` when told to stop.
    async fn connection<T: Transport>(
        &mut self,
        transport: &T,
        delivery: &mut Delivery,
    ) -> Result<(), Failure> {
        delivery.restart()?;
        let (settings, ack_timeout) = (
            self.settings.of_link(delivery.ack_timeout()),
            self.settings.ack_timeout,
        );
        let mut link = tokio::select! {
            link = timeout(ack_timeout, transport.connect(&settings)) => {
                link.map_err(|_| Failure::broken(format_args!("no connection within {ack_timeout:?}")))??
            }
            _ = self.controls.wait_for(|controls| controls.stop) => return Ok(()),
        };
        if !delivery.is_probing() {
            info!("upstream {}: connected", self.settings.name);
        }
        lock(&self.health).connected = true;
        let outcome = self.pump(&mut link, delivery).await;
        lock(&self.health).connected = false;
        if outcome.is_ok() {
            let _ = timeout(Duration::from_millis(200), link.close()).await;
        }
        outcome
    }

    async fn pump(&mut self, link: &mut impl Link, delivery: &mut Delivery) -> Result<(), Failure> {
        let (mut stop_by, mut next_status) = (None, link.status_interval().map(|_| Duration::ZERO));
        loop {
            let (limits, now) = (link.limits(), self.epoch.elapsed());
            let controls = *self.controls.borrow_and_update();
            if controls.stop || self.controls.has_changed().is_err() {
                let stop_by = *stop_by.get_or_insert(now + STOP_GRACE);
                if !delivery.awaits_answer() || now >= stop_by {
                    return Ok(());
                }
            }
            if next_status.is_some_and(|due| due <= now) {
                link.send_status((self.context.status)())?;
                next_status = link.status_interval().map(|interval| now + interval);
            }
            let sending = !controls.paused && stop_by.is_none();
            let mut sent = 0;
            while sending
                && sent < BATCHES_A_TURN
                && let Some(batch) = delivery.next_batch(limits, now, controls.hurry)?
            {
                lock(&self.health).sent_bytes += batch.payload.len() as u64;
                link.send(batch)?;
                sent += 1;
            }
            let due = delivery.next_due(limits, now).filter(|_| sending);
            let wake = [due, delivery.ack_deadline(), stop_by, next_status]
                .into_iter()
                .flatten()
                .min();
            tokio::select! {
                biased;
                event = link.next() => self.note(event?, delivery, limits)?,
                () = std::future::ready(()), if sent == BATCHES_A_TURN => {}
                _ = self.controls.changed(), if stop_by.is_none() => {}
                () = sleep_until(self.epoch + wake.unwrap_or_default()), if wake.is_some() => {
                    if delivery.ack_deadline().is_some_and(|deadline| self.epoch.elapsed() >= deadline) {
                        let problem = format_args!("no acknowledgement within {:?}", delivery.ack_timeout());
                        return Err(Failure::new(FailureKind::Stalled, problem));
                    }
                }
                () = self.committed.notified() => {}
            }
        }
    }

    fn note(&self, event: Event, delivery: &mut Delivery, limits: Limits) -> Result<(), Failure> {
        let now = self.epoch.elapsed();
        match event {
            Event::Accepted(id) => self.note_accepted(id, true, delivery, limits),
            Event::NoSubscribers(id) => self.note_accepted(id, false, delivery, limits),
            Event::Moving => delivery.moving(now),
            Event::Refused(id, failure) if delivery.refused(id, now) => {
                self.report(&failure);
                lock(&self.health).failing = delivery.is_searching();
            }
            Event::Refused(_, failure) => return Err(failure),
        }
        Ok(())
    }

    fn note_accepted(&self, id: u64, is_heard: bool, delivery: &mut Delivery, limits: Limits) {
        let now = self.epoch.elapsed();
        if delivery.is_probing() {
            info!("upstream {}: delivering again", self.settings.name);
        }
        delivery.accepted(id, limits, now);
        let mut health = lock(&self.health);
        health.failing = false;
        health.alert_refusal.take_if(|_| !delivery.refuses_alerts());
        if !is_heard {
            health.unheard_batches += 1;
            if health.unheard_batches.is_power_of_two() {
                warn!(
                    "upstream {}: the broker accepts readings, but nobody is subscribed to them",
                    self.settings.name
                );
            }
        }
    }

    fn report(&self, failure: &Failure) {
        let (mut health, message) = (lock(&self.health), failure.to_string());
        if !health.failing
            || health
                .last_error
                .as_ref()
                .is_none_or(|(last, _)| *last != message)
        {
            warn!("upstream {}: {message}; retrying", self.settings.name);
        }
        health.last_error = Some((message, std::time::Instant::now()));
        health.failing = true;
        health.failures += 1;
    }
}
