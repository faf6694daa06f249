//! `poll` and `echo`, for a device on a stream that speaks only when it is asked.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll as Progress, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use edge_codec::Node;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::keys::values::{DAY, MILLISECOND, Result, SECOND, duration, list};

const MAX_REQUESTS: usize = 256;
const MAX_REQUEST_BYTES: usize = 1024;
/// An adapter that echoes does so at once, so only the last few writes are waited for.
const MAX_AWAITED_ECHOES: usize = 4;

#[derive(Debug, PartialEq)]
pub struct Poll {
    /// One is sent each interval, in turn.
    pub requests: Vec<Vec<u8>>,
    pub interval: Duration,
}

#[derive(Debug, PartialEq)]
pub struct PollSettings {
    pub poll: Option<Poll>,
    has_echo: bool,
}

fn request(node: &Node) -> Result<Vec<u8>> {
    let bytes = match node.get("text") {
        Some(text) => node.allow(&["text"]).and(text.text())?.into(),
        None => node.hex()?,
    };
    Some(bytes)
        .filter(|bytes| (1..=MAX_REQUEST_BYTES).contains(&bytes.len()))
        .ok_or_else(|| node.error(format_args!("a request has 1 to {MAX_REQUEST_BYTES} bytes")))
}

impl PollSettings {
    pub const KEYS: [&str; 2] = ["poll", "echo"];

    pub fn parse(table: &Node) -> Result<PollSettings> {
        let poll = |node: &Node| {
            node.allow(&["send", "interval"])?;
            Ok(Poll {
                requests: list(node.require("send")?, MAX_REQUESTS, request)?,
                interval: node
                    .optional("interval", duration(10 * MILLISECOND, DAY))?
                    .unwrap_or(10 * SECOND),
            })
        };
        Ok(PollSettings {
            poll: table.optional("poll", poll)?,
            has_echo: table.optional("echo", Node::boolean)? == Some(true),
        })
    }

    pub fn without_echo<S>(&self, stream: S) -> WithoutEcho<S> {
        WithoutEcho {
            stream,
            has_echo: self.has_echo,
            awaited: Vec::new(),
            held: BytesMut::new(),
            passed: 0,
            was_answered: false,
        }
    }
}

/// Takes the first copy of each write out of what is read.
pub struct WithoutEcho<S> {
    stream: S,
    has_echo: bool,
    awaited: Vec<Vec<u8>>,
    /// What has been read. The first `passed` bytes are no echo, and the rest may be the start of one.
    held: BytesMut,
    passed: usize,
    /// Other bytes have come since the last write. An echo that is still awaited at the next was damaged.
    was_answered: bool,
}

impl<S> WithoutEcho<S> {
    fn remove_echoes(&mut self) {
        while self.passed < self.held.len() {
            let rest = &self.held[self.passed..];
            if let Some(index) = self.awaited.iter().position(|echo| rest.starts_with(echo)) {
                let behind = self
                    .held
                    .split_off(self.passed)
                    .split_off(self.awaited[index].len());
                self.held.extend_from_slice(&behind);
                // The echoes of earlier writes would have come first.
                self.awaited.drain(..=index);
            } else if self.awaited.iter().any(|echo| echo.starts_with(rest)) {
                return;
            } else {
                self.passed += 1;
                self.was_answered = true;
            }
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WithoutEcho<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context,
        out: &mut ReadBuf,
    ) -> Progress<io::Result<()>> {
        let this = self.get_mut();
        if !this.has_echo {
            return Pin::new(&mut this.stream).poll_read(task, out);
        }
        while this.passed == 0 {
            let mut bytes = [0; 256];
            let mut read = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut this.stream).poll_read(task, &mut read))?;
            if read.filled().is_empty() {
                this.passed = this.held.len();
                break;
            }
            this.held.extend_from_slice(read.filled());
            this.remove_echoes();
        }
        let count = this.passed.min(out.remaining());
        out.put_slice(&this.held[..count]);
        this.held.advance(count);
        this.passed -= count;
        Progress::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WithoutEcho<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Progress<io::Result<usize>> {
        let this = self.get_mut();
        let count = ready!(Pin::new(&mut this.stream).poll_write(task, bytes))?;
        if this.has_echo && count > 0 {
            if std::mem::take(&mut this.was_answered) {
                this.awaited.clear();
            }
            this.awaited
                .drain(..this.awaited.len().saturating_sub(MAX_AWAITED_ECHOES - 1));
            this.awaited.push(bytes[..count].into());
        }
        Progress::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context) -> Progress<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(task)
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context) -> Progress<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(task)
    }
}
