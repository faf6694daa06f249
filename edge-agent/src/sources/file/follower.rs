//! Follows one file through growth, renaming and truncation. Its position commits with its readings.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use edge_state::{FileMark, Urgency};
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use super::window::Window;
use super::zeros::{self, Written};
use crate::sources::context::Context;
use crate::sources::decoder::StreamDecoder;
use crate::sources::feed::Feed;

/// Device and inode.
pub type FileKey = (u64, u64);
/// Size and change time, which also shows a rewrite to the same size.
pub type Version = (u64, i64, i64);

#[derive(Default)]
pub struct Scan {
    /// The files that match now.
    pub present: HashSet<FileKey>,
    /// A file waits for a descriptor.
    pub crowded: bool,
}

pub struct Ended {
    pub key: FileKey,
    pub mark: FileMark,
    /// The file as it was before it was last read. `None` after an error.
    pub read: Option<Version>,
}

const READ_BYTES: usize = 60 << 10;
/// A writer may go on appending for a moment after its file was renamed or deleted.
pub const LINGER: Duration = Duration::from_secs(5);
/// A writer may take this long between two parts of a frame.
const SETTLING: Duration = Duration::from_millis(200);
/// Bounds the memory of many files that all have something to read.
static READS: Semaphore = Semaphore::const_new(32);
/// Each read wakes two threads, so a few of the files with much to read get larger ones.
const LARGE_READ_BYTES: usize = 4 * READ_BYTES;
static LARGE_READS: Semaphore = Semaphore::const_new(4);

pub fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

pub fn created_ns(metadata: &Metadata) -> Option<u64> {
    Some(
        metadata
            .created()
            .ok()?
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?
            .as_nanos() as u64,
    )
}

pub struct Follower<'a> {
    context: &'a Context,
    file: Arc<File>,
    mark: FileMark,
    decoder: StreamDecoder,
    feed: Feed<'a>,
    /// Other files wait for this one to be closed.
    hurried: bool,
    /// Where reading stood when the file was truncated. A writer that does not append goes on from about there.
    truncated_at: Option<u64>,
    /// Reserved room follows the position. A writer that maps the file fills it with no change to its version.
    awaits_filling: bool,
    /// The end of a frame that runs into that room, the checksums there, and since when they have been the same.
    unsettled_frame: Option<(u64, (u32, u32), Instant)>,
    /// The file's version when it was last found to hold only zeros from the position on.
    searched: Option<Version>,
}

impl<'a> Follower<'a> {
    pub fn open(path: &Path, key: FileKey) -> io::Result<File> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if (metadata.dev(), metadata.ino()) == key {
            Ok(file)
        } else {
            Err(io::Error::other("replaced while being opened"))
        }
    }

    pub fn first_mark(id: u64, path: &Path, metadata: &Metadata) -> FileMark {
        let mut mark = FileMark::new(id, &path.to_string_lossy());
        (mark.inode, mark.created) = (metadata.ino(), created_ns(metadata));
        mark
    }

    /// Without `scans` it ends at the file's end.
    pub async fn run(
        context: Arc<Context>,
        file: File,
        key: FileKey,
        mark: FileMark,
        scans: Option<watch::Receiver<Scan>>,
    ) -> Ended {
        context
            .stats
            .update(|health| health.file_bytes.0 += mark.offset);
        let mut follower = Follower {
            decoder: Follower::decoder(&context, &mark),
            feed: Feed::new(&context, Some(context.stats.open_partition())),
            context: &context,
            file: Arc::new(file),
            mark,
            hurried: false,
            truncated_at: None,
            awaits_filling: false,
            unsettled_frame: None,
            searched: None,
        };
        let outcome = match scans {
            Some(scans) => follower.follow(key, scans).await,
            None => follower
                .read_to_end(true)
                .await
                .map(|()| Version::default()),
        };
        // Whoever follows it next, in this config or another, starts from what is committed.
        follower.feed.committed(follower.feed.submitted).await;
        if let Err(error) = &outcome {
            context.stats.failing(
                &problem_key(key),
                format_args!("{}: {error}", follower.mark.path),
            );
        }
        Ended {
            key,
            mark: follower.mark,
            read: outcome.ok(),
        }
    }

    fn decoder(context: &Context, mark: &FileMark) -> StreamDecoder {
        let mut decoder = StreamDecoder::new(
            context,
            context.origin(&mark.path),
            mark.offset,
            mark.login.clone(),
        );
        if mark.lost {
            decoder.buffer.framer.set_lost();
        }
        decoder
    }

    async fn follow(
        &mut self,
        key: FileKey,
        mut scans: watch::Receiver<Scan>,
    ) -> io::Result<Version> {
        let (mut seen, mut alive) = (None, Instant::now());
        loop {
            let metadata = self.file.metadata()?;
            let now = version(&metadata);
            self.hurried = scans.borrow().crowded;
            let changed = seen.replace(now) != Some(now);
            let is_stalled =
                !self.decoder.buffer.bytes.is_empty() && self.decoder.give_up_if_stalled();
            if changed || is_stalled || self.awaits_filling {
                self.read_to_end(false).await?;
                self.context.stats.recovered(&problem_key(key));
            }
            if self.hurried {
                return self.close_early().await.map(|()| now);
            }
            if changed || scans.borrow_and_update().present.contains(&key) {
                alive = Instant::now();
            } else if alive.elapsed() >= LINGER {
                self.mark.gone = metadata.nlink() == 0;
                return self.read_to_end(true).await.map(|()| now);
            }
            if self.context.unless_stopped(scans.changed()).await.is_none() {
                return Ok(now);
            }
        }
    }

    /// It is not opened again until it changes, so what would take a later look is done now.
    async fn close_early(&mut self) -> io::Result<()> {
        let buffer = &mut self.decoder.buffer;
        let behind = buffer.framer.intact_frame_behind(&buffer.bytes);
        let Some(offset) = behind else { return Ok(()) };
        buffer.framer.give_up_to(offset);
        self.read_to_end(false).await
    }

    /// With `last`, an incomplete frame at the end is given up.
    async fn read_to_end(&mut self, last: bool) -> io::Result<()> {
        let (mut size, mut has_advanced) = (READ_BYTES, false);
        let largest = READ_BYTES + self.context.source.format.max_frame_bytes();
        loop {
            self.context
                .until(|controls| !controls.paused || controls.stop)
                .await;
            let Some(_turn) = self.context.unless_stopped(READS.acquire()).await else {
                return Ok(());
            };
            let large = LARGE_READS.try_acquire().ok().filter(|_| has_advanced);
            if large.is_some() {
                size = size.max(LARGE_READ_BYTES);
            }
            let (file, offset, held) = (
                self.file.clone(),
                self.mark.offset,
                self.decoder.buffer.bytes.len(),
            );
            let window = spawn_blocking(move || Window::read(&file, offset, held + size)).await??;
            let is_same_file =
                window.checksums(offset) == Some((self.mark.head_crc, self.mark.tail_crc));
            let unread = window
                .from(offset)
                .filter(|unread| is_same_file && unread.starts_with(&self.decoder.buffer.bytes));
            let Some(unread) = unread else {
                self.start_again().await;
                continue;
            };
            let written = self.written_bytes(&window, unread, last).max(held);
            self.awaits_filling = written < unread.len();
            let is_stuck = self.awaits_filling && written == held;
            if is_stuck
                && !window.reaches_end
                && size < largest
                && unread.iter().any(|byte| *byte != 0)
            {
                // A frame may be larger than the window.
                size = largest;
                continue;
            }
            if is_stuck
                && self
                    .pass_zeros(offset + held as u64, has_advanced, &window)
                    .await?
            {
                continue;
            }
            let at_end = if self.awaits_filling {
                is_stuck
            } else {
                window.reaches_end
            };
            self.decode(&window, &unread[held..written], last, at_end)
                .await;
            if at_end {
                // A file that is at its end should hold no large buffer.
                self.decoder.buffer.bytes = self.decoder.buffer.bytes[..].into();
                return Ok(());
            }
            (size, has_advanced) = (READ_BYTES, true);
        }
    }

    fn written_bytes(&mut self, window: &Window, unread: &[u8], last: bool) -> usize {
        let (format, offset) = (&self.context.source.format, self.mark.offset);
        let hole_bytes = self.truncated_at.filter(|_| offset == 0).unwrap_or(0);
        if hole_bytes > 0
            && unread
                .iter()
                .take(usize::try_from(hole_bytes).unwrap_or(usize::MAX))
                .all(|byte| *byte == 0)
        {
            return 0;
        }
        if self.mark.lost || zeros::are_frames(format) {
            return unread.len();
        }
        let unsettled = self.unsettled_frame.take();
        match zeros::written(format, unread, offset, window.reaches_end) {
            Written::All => unread.len(),
            Written::UpToZeros(bytes)
            | Written::UpToFrame {
                bytes,
                frame_end: None,
            } => bytes,
            Written::UpToFrame {
                bytes,
                frame_end: Some(end),
            } => {
                let frame_end = offset + end as u64;
                let checksums = window.checksums(frame_end).unwrap_or_default();
                let unchanged =
                    unsettled.filter(|earlier| (earlier.0, earlier.1) == (frame_end, checksums));
                let since = unchanged.map_or_else(Instant::now, |(.., since)| since);
                let is_settled = last || self.hurried || since.elapsed() >= SETTLING;
                self.unsettled_frame = (!is_settled).then_some((frame_end, checksums, since));
                if is_settled { end } else { bytes }
            }
        }
    }

    /// Nothing has been written at `from`, as far as the window shows. If there is data further on, it moves there.
    async fn pass_zeros(
        &mut self,
        from: u64,
        has_advanced: bool,
        window: &Window,
    ) -> io::Result<bool> {
        // A writer that has just filled some room needs no search through all the rest of it.
        let now = version(&self.file.metadata()?);
        let is_known = |searched: Version| searched == now || (has_advanced && searched.0 == now.0);
        let has_data = window
            .from(from)
            .is_some_and(|rest| rest.iter().any(|byte| *byte != 0));
        if self.searched.replace(now).is_some_and(is_known) && !has_data {
            return Ok(false);
        }
        let (file, format) = (self.file.clone(), self.context.source.format.clone());
        let expected = self.truncated_at.filter(|_| from == 0);
        let find = move || {
            let Some(data) = zeros::next_data(&file, from)?.filter(|data| *data > from) else {
                return Ok(None);
            };
            let end = match expected.filter(|_| zeros::are_frames(&format)) {
                Some(expected) if expected <= data => expected,
                Some(_) => from,
                None => zeros::end_of_hole(&file, &format, from..data, expected)?,
            };
            Window::read(&file, end, 0).map(|window| Some(end).zip(window.checksums(end)))
        };
        let Some((end, checksums)) = spawn_blocking(find).await?? else {
            return Ok(false);
        };
        if end == from {
            // The zeros belong to a frame.
            return Ok(self.truncated_at.take().is_some());
        }
        self.restart_at(end, checksums).await;
        Ok(true)
    }

    /// In parts, which bounds the chunks that wait for the queue, and the time for which other sources wait.
    async fn decode(&mut self, window: &Window, mut new: &[u8], last: bool, at_end: bool) {
        while new.len() > READ_BYTES
            && let Some(part) = new.split_off(..READ_BYTES)
        {
            self.decode_part(window, part, last, false).await;
            if self.context.controls().stop {
                return;
            }
            tokio::task::yield_now().await;
        }
        self.decode_part(window, new, last, at_end).await;
    }

    async fn decode_part(&mut self, window: &Window, new: &[u8], last: bool, at_end: bool) {
        self.decoder.buffer.bytes.extend_from_slice(new);
        self.context
            .stats
            .update(|health| health.file_bytes.0 += new.len() as u64);
        self.decode_some(window, last, at_end).await;
        while self.decoder.has_more && !self.context.controls().stop {
            self.decode_some(window, last, at_end).await;
        }
    }

    async fn decode_some(&mut self, window: &Window, last: bool, at_end: bool) {
        let mut chunks = self
            .decoder
            .decode(last && at_end, edge_sync::now_ns())
            .await;
        let at_end = at_end && !self.decoder.has_more;
        if chunks.is_empty() && at_end && self.mark.gone {
            chunks.push(self.decoder.intake.empty_chunk(0));
        }
        let urgency = if last || self.hurried {
            Urgency::Awaited
        } else {
            Urgency::None
        };
        for (left, mut chunk) in (0..chunks.len()).rev().zip(chunks) {
            (self.mark.offset, self.mark.login) = (chunk.end_offset, chunk.end_login.clone());
            (self.mark.head_crc, self.mark.tail_crc) =
                window.checksums(chunk.end_offset).unwrap_or_default();
            self.mark.lost |= left == 0 && self.decoder.buffer.framer.is_lost();
            chunk.file_mark.insert(self.mark.clone()).gone &= left == 0 && at_end;
            self.feed.submit(chunk, urgency).await;
        }
    }

    async fn start_again(&mut self) {
        let problem = format!(
            "{} was truncated or replaced; reading it from its start",
            self.mark.path
        );
        self.context.stats.failed(&mut None, problem);
        (self.truncated_at, self.mark.login) = (Some(self.mark.offset), None);
        self.restart_at(0, (0, 0)).await;
    }

    /// Gives up the incomplete frame that it holds.
    async fn restart_at(&mut self, offset: u64, (head_crc, tail_crc): (u32, u32)) {
        let mut chunks = self.decoder.decode(true, edge_sync::now_ns()).await;
        let mark = &mut self.mark;
        (mark.offset, mark.head_crc, mark.tail_crc, mark.lost) =
            (offset, head_crc, tail_crc, false);
        (self.decoder, self.searched) = (Follower::decoder(self.context, &self.mark), None);
        chunks.push(self.decoder.intake.empty_chunk(0));
        for mut chunk in chunks {
            chunk.file_mark.insert(self.mark.clone()).gone = false;
            self.feed.submit(chunk, Urgency::Awaited).await;
        }
    }
}

/// Under which a file's failure is noted.
pub fn problem_key((device, inode): FileKey) -> String {
    format!("{device}:{inode}")
}
