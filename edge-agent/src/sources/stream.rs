//! The reader of one connection or serial port, and the acks or replies that go back on it.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use edge_state::Urgency;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::context::Context;
use super::decoder::StreamDecoder;
use super::feed::Feed;
use super::poll_settings::Poll;
use super::poller::Poller;
use super::stats::Partition;
use crate::commit::submission::Receipt;

/// Most connections read into a small buffer. The few that are busy at one time share a number of large ones.
const SMALL_READ_BYTES: usize = 1 << 10;
const LARGE_READ_BYTES: usize = 60 << 10;
static LARGE_READS: Semaphore = Semaphore::const_new(32);

const TICK: Duration = Duration::from_secs(1);
/// At a stop, how long a sender that gets no acks is still read, since it cannot know what to resend.
const LAST_READS: Duration = Duration::from_millis(500);
const LAST_READ_PAUSE: Duration = Duration::from_millis(10);
/// How long a device has to take its last ack.
const LAST_WRITE: Duration = Duration::from_secs(1);
/// Past this, reading waits for the commit. If the device then has not read its replies, it gets no further ones.
const MAX_QUEUED_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default)]
pub struct StreamOptions<'a> {
    pub poll: Option<&'a Poll>,
    pub ack: bool,
    pub idle_timeout: Option<Duration>,
    /// The sender cannot be held back.
    pub lossy: bool,
}

/// A reply, after the number of chunks that must be durable first.
type Reply = (u64, Vec<u8>);

/// The replies that wait, and the memory that they take.
#[derive(Default)]
struct Replies(Mutex<(VecDeque<Reply>, usize)>);

impl Replies {
    const ENTRY_BYTES: usize = 48;

    fn is_full(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1 >= MAX_QUEUED_REPLY_BYTES
    }

    fn push(&self, chunks: u64, reply: Vec<u8>) {
        let (queue, bytes) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *bytes += Replies::ENTRY_BYTES + reply.len();
        queue.push_back((chunks, reply));
    }

    fn take_due(&self, durable_chunks: u64, out: &mut Vec<u8>) {
        let (queue, bytes) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some((_, reply)) = queue.pop_front_if(|(chunks, _)| *chunks <= durable_chunks) {
            *bytes -= Replies::ENTRY_BYTES + reply.len();
            out.extend(reply);
        }
    }
}

/// Serves a stream until it ends, and says why if that was no clean close.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite,
    context: &Context,
    partition: Partition,
    name: &str,
    options: StreamOptions<'_>,
) -> io::Result<()> {
    let (input, mut output) = tokio::io::split(stream);
    let evict = partition.evict.clone();
    let poller = options.poll.map(|poll| Poller::new(poll, context, name));
    let mut reader = Reader {
        poller: poller.as_ref(),
        context,
        feed: Feed::new(context, Some(partition)),
        decoder: StreamDecoder::new(context, context.origin(name), 0, None),
        replies: &Replies::default(),
        options,
        large: None,
    };
    let answers = options.ack || poller.is_some() || context.source.format.has_replies();
    let (receipts, replies, last_chunk) = (
        reader.feed.receipts.subscribe(),
        reader.replies,
        watch::Sender::new(u64::MAX),
    );
    let mut answering = std::pin::pin!(answer(
        &mut output,
        receipts,
        options.ack,
        replies,
        last_chunk.subscribe(),
        poller.as_ref(),
    ));
    let mut answered = !answers;
    let outcome = {
        let mut reading = std::pin::pin!(reader.run(input, &evict));
        loop {
            tokio::select! {
                biased;
                // A device that has stopped listening may still have sent data.
                _ = &mut answering, if !answered => answered = true,
                outcome = &mut reading => break outcome,
            }
        }
    };
    if !answered {
        last_chunk.send_replace(reader.feed.submitted);
        let given_up = async {
            reader.feed.committed(reader.feed.submitted).await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            _ = answering => {}
            () = given_up => {}
        }
    }
    outcome
}

/// Writes the latest ack or each reply once it is true, and each poll when it is due. Ends after `last_chunk`.
async fn answer(
    output: &mut (impl AsyncWrite + Unpin),
    mut receipts: watch::Receiver<Receipt>,
    ack: bool,
    replies: &Replies,
    mut last_chunk: watch::Receiver<u64>,
    poller: Option<&Poller<'_>>,
) -> io::Result<()> {
    let (mut acked, mut out) = (0, Vec::new());
    let mut polls = poller.map(Poller::turns);
    loop {
        let receipt = *receipts.borrow_and_update();
        if ack && receipt.bytes > acked {
            acked = receipt.bytes;
            out.put_u64(acked);
        }
        replies.take_due(receipt.chunks, &mut out);
        if !out.is_empty() {
            output.write_all(&out).await?;
            output.flush().await?;
            out.clear();
            out.shrink_to(SMALL_READ_BYTES);
        }
        if receipt.chunks >= *last_chunk.borrow_and_update() {
            return output.shutdown().await;
        }
        tokio::select! {
            _ = receipts.changed() => {}
            _ = last_chunk.changed() => {}
            Some(request) = async { Some(polls.as_mut()?.next().await) } => out.extend_from_slice(request),
        }
    }
}

struct Reader<'a> {
    context: &'a Context,
    feed: Feed<'a>,
    decoder: StreamDecoder,
    replies: &'a Replies,
    options: StreamOptions<'a>,
    poller: Option<&'a Poller<'a>>,
    large: Option<SemaphorePermit<'static>>,
}

impl Reader<'_> {
    async fn run(
        &mut self,
        mut input: impl AsyncRead + Unpin,
        evict: &tokio::sync::Notify,
    ) -> io::Result<()> {
        let mut controls = self.context.controls.subscribe();
        let (mut heard, mut tick) = (Instant::now(), Instant::now() + TICK);
        let mut is_cut = false;
        let outcome = loop {
            let held = controls.borrow_and_update().paused && !self.options.lossy;
            if controls.borrow().stop {
                if held && !self.options.ack {
                    tracing::warn!(
                        "source {}: closing a paused connection; what it has sent since is not read",
                        self.context.source.name
                    );
                }
                break if held || self.options.ack {
                    Ok(())
                } else {
                    self.read_what_has_come(&mut input).await
                };
            }
            let ticking = !self.decoder.buffer.bytes.is_empty() || self.large.is_some();
            // The rest of an answer that was cut off must not be taken from the next one.
            let answer_ends = self
                .poller
                .filter(|_| !self.decoder.buffer.bytes.is_empty() && !is_cut)
                .map(|poller| heard + poller.longest_pause());
            let wake = [
                self.options.idle_timeout.map(|limit| heard + limit),
                ticking.then_some(tick),
                answer_ends,
            ]
            .into_iter()
            .flatten()
            .min();
            tokio::select! {
                biased;
                _ = controls.changed() => {
                    heard = Instant::now();
                    self.decoder.restart_timer();
                }
                () = evict.notified() => {
                    let read = if held || self.options.ack { Ok(()) } else { self.read_what_has_come(&mut input).await };
                    break read.and(Err(io::Error::other("closed to make room for a new connection")));
                }
                count = self.read(&mut input), if !held => {
                    match count {
                        Ok(1..) => self.pass_on(false).await,
                        ended => break ended.map(drop),
                    }
                    self.poller.into_iter().for_each(Poller::heard);
                    (heard, is_cut) = (Instant::now(), false);
                }
                () = sleep_until(wake.unwrap_or(tick)), if wake.is_some() && !held => {
                    if let Some(limit) = self.options.idle_timeout.filter(|limit| heard.elapsed() >= *limit) {
                        break Err(io::Error::other(format!("silent for {limit:?}")));
                    }
                    if answer_ends.is_some_and(|end| Instant::now() >= end) {
                        is_cut = true;
                        self.decoder.buffer.framer.give_up_to(self.decoder.buffer.bytes.len());
                        self.pass_on(false).await;
                    }
                    if heard.elapsed() >= TICK {
                        self.release_large_buffer();
                    }
                }
            }
            if Instant::now() >= tick && !held {
                tick = Instant::now() + TICK;
                if !self.decoder.buffer.bytes.is_empty() && self.decoder.give_up_if_stalled() {
                    self.pass_on(false).await;
                }
            }
            if self.decoder.buffer.framer.is_lost() {
                break Err(io::Error::other(
                    "an impossible length, and the format has no sync to find the next frame by",
                ));
            }
        };
        self.pass_on(true).await;
        self.release_large_buffer();
        outcome
    }

    /// Cancel-safe.
    async fn read(&mut self, input: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        let (buffer, wanted) = (
            &mut self.decoder.buffer.bytes,
            if self.large.is_some() {
                LARGE_READ_BYTES
            } else {
                SMALL_READ_BYTES
            },
        );
        if buffer.capacity() - buffer.len() < wanted / 2 {
            // `reserve` would size a new buffer by the old one, so a connection could never shrink.
            let mut fresh = BytesMut::with_capacity(buffer.len() + wanted.max(buffer.len()));
            fresh.extend_from_slice(buffer);
            *buffer = fresh;
        }
        let room = (buffer.capacity() - buffer.len()).min(wanted);
        let count = input.read_buf(&mut buffer.limit(room)).await?;
        if count == room && self.large.is_none() {
            self.large = LARGE_READS.try_acquire().ok();
        } else if count < room.min(SMALL_READ_BYTES) {
            self.release_large_buffer();
        }
        Ok(count)
    }

    fn release_large_buffer(&mut self) {
        if self.large.take().is_some() {
            self.decoder.buffer.bytes = BytesMut::from(&self.decoder.buffer.bytes[..]);
        }
    }

    async fn read_what_has_come(&mut self, input: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        let until = Instant::now() + LAST_READS;
        while Instant::now() < until
            && timeout(LAST_READ_PAUSE, self.read(input))
                .await
                .unwrap_or(Ok(0))?
                > 0
        {
            self.pass_on(false).await;
        }
        Ok(())
    }

    async fn pass_on(&mut self, ended: bool) {
        self.pass_on_some(ended).await;
        while self.decoder.has_more {
            self.decoder.skips_script = self.context.controls().stop;
            self.pass_on_some(ended).await;
        }
    }

    async fn pass_on_some(&mut self, ended: bool) {
        let chunks = self.decoder.decode(ended, edge_sync::now_ns()).await;
        if let (true, Some(partition)) = (chunks.is_empty(), &self.feed.partition) {
            partition.heard(None);
        }
        for mut chunk in chunks {
            let reply = std::mem::take(&mut chunk.replies);
            let urgency = if self.options.ack || !reply.is_empty() {
                Urgency::Awaited
            } else {
                Urgency::None
            };
            if !self.options.lossy {
                self.feed.submit(chunk, urgency).await;
            } else if !self.feed.submit_or_discard(chunk, urgency).await {
                continue;
            }
            if reply.is_empty() {
                continue;
            }
            if self.replies.is_full() && !self.options.lossy {
                self.feed.committed(self.feed.submitted).await;
                // The replies that are due get their turn to be written.
                tokio::task::yield_now().await;
            }
            if !self.replies.is_full() {
                self.replies.push(self.feed.submitted, reply);
            }
        }
    }
}
