//! Read requests, and the search for their answers. No other request can be made.

use std::fmt;

use crc::{CRC_16_MODBUS, Crc};

const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);
const EXCEPTION_FLAG: u8 = 0x80;
/// The transaction id, the protocol id and the length.
const TCP_HEADER_BYTES: usize = 6;

/// Its number is the function that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Table {
    Coil = 1,
    Discrete = 2,
    Holding = 3,
    Input = 4,
}

impl Table {
    pub const ALL: [Table; 4] = [Table::Coil, Table::Discrete, Table::Holding, Table::Input];

    pub fn name(self) -> &'static str {
        ["coil", "discrete", "holding", "input"][self as usize - 1]
    }

    pub fn has_bits(self) -> bool {
        self <= Table::Discrete
    }

    /// How many addresses one request may cover.
    pub fn max_count(self) -> u32 {
        if self.has_bits() { 2000 } else { 125 }
    }
}

/// A device's reason for refusing a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exception(u8);

impl Exception {
    /// A gateway has sent it, for a device that it cannot reach.
    pub fn is_of_gateway(self) -> bool {
        matches!(self.0, 0x0A | 0x0B)
    }

    /// Whether a request for fewer addresses may fare better.
    pub fn may_depend_on_addresses(self) -> bool {
        !matches!(self.0, 0x01 | 0x05 | 0x06)
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match self.0 {
            0x01 => "illegal function",
            0x02 => "illegal data address",
            0x03 => "illegal data value",
            0x04 => "server device failure",
            0x05 => "acknowledge",
            0x06 => "server device busy",
            0x07 => "negative acknowledge",
            0x08 => "memory parity error",
            0x0A => "gateway path unavailable",
            0x0B => "gateway target device failed to respond",
            _ => "not in the standard",
        };
        write!(f, "exception 0x{:02X}, {name}", self.0)
    }
}

/// Two bytes for each register, or eight bits to a byte.
pub type Answer = Result<Vec<u8>, Exception>;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    pub unit: u8,
    pub(super) table: Table,
    pub(super) address: u16,
    pub(super) count: u16,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.table.name(), self.address)?;
        match self.count {
            ..=1 => Ok(()),
            count => write!(f, " to {}", self.address + (count - 1)),
        }
    }
}

impl Request {
    fn body(&self) -> Vec<u8> {
        [
            [self.unit, self.table as u8],
            self.address.to_be_bytes(),
            self.count.to_be_bytes(),
        ]
        .concat()
    }

    pub fn data_bytes(&self) -> usize {
        let count = usize::from(self.count);
        if self.table.has_bits() {
            count.div_ceil(8)
        } else {
            2 * count
        }
    }

    pub fn rtu_frame(&self) -> Vec<u8> {
        let mut frame = self.body();
        frame.extend(CRC.checksum(&frame).to_le_bytes());
        frame
    }

    pub fn tcp_frame(&self, transaction: u16) -> Vec<u8> {
        [&transaction.to_be_bytes()[..], &[0, 0, 0, 6], &self.body()].concat()
    }

    /// `body` starts at the unit, and has no checksum.
    fn answer_in(&self, body: &[u8]) -> Option<Answer> {
        let function = self.table as u8;
        match *body.strip_prefix(&[self.unit])? {
            // Some servers name no function when they fail.
            [found, code] if found == function | EXCEPTION_FLAG || found == EXCEPTION_FLAG => {
                Some(Err(Exception(code)))
            }
            [found, size, ref data @ ..]
                if found == function && [size.into(), data.len()] == [self.data_bytes(); 2] =>
            {
                Some(Ok(data.into()))
            }
            _ => None,
        }
    }

    /// Searches all that has come since the request, past noise, other units' frames and the request's own echo.
    /// `is_all` says that no more will come.
    pub fn rtu_answer(&self, mut heard: &[u8], has_echo: bool, is_all: bool) -> Option<Answer> {
        let (request, mut skips_echo) = (self.rtu_frame(), true);
        while !heard.is_empty() {
            // Some requests, and the start of others, would pass for their own answer.
            let is_answer = is_all && !has_echo && heard.len() == self.data_bytes() + 5;
            if skips_echo && heard.starts_with(&request) && !is_answer {
                (heard, skips_echo) = (&heard[request.len()..], !has_echo);
                continue;
            } else if skips_echo && request.starts_with(heard) && (has_echo || !is_all) {
                return None;
            }
            // The data of an answer that is still coming may look like a frame.
            let start = [self.unit, self.table as u8, self.data_bytes() as u8];
            if !is_all && heard.starts_with(&start) && heard.len() < self.data_bytes() + 5 {
                return None;
            }
            let body = rtu_body(heard);
            if let Some(answer) = body.and_then(|body| self.answer_in(body)) {
                return Some(answer);
            }
            heard = &heard[body.map_or(1, |body| body.len() + 2)..];
        }
        None
    }

    /// Takes whole frames from the front until one is the answer. After an error the connection is out of step.
    pub fn tcp_answer(
        &self,
        transaction: u16,
        heard: &mut Vec<u8>,
    ) -> Result<Option<Answer>, &'static str> {
        while let Some(size) = tcp_frame_size(heard)?.filter(|size| *size <= heard.len()) {
            let frame = Vec::from_iter(heard.drain(..size));
            let (header, body) = frame.split_at(TCP_HEADER_BYTES);
            if !header.starts_with(&transaction.to_be_bytes()) {
                continue;
            }
            // TCP frames have no checksum. If one was cut off and has swallowed the start of the next, the rest is left.
            tcp_frame_size(heard)?;
            if !heard.is_empty() && heard.len() < TCP_HEADER_BYTES {
                return Err("stray bytes follow an answer");
            }
            return self
                .answer_in(body)
                .map(Some)
                .ok_or("an answer is of another unit, function or size than was asked for");
        }
        Ok(None)
    }
}

/// Of the answer to any read, if an intact one starts these bytes.
fn rtu_body(bytes: &[u8]) -> Option<&[u8]> {
    let size = match *bytes {
        [_, 0x80..=0x84, ..] => 3,
        [_, 1..=4, data_bytes @ 1..=250, ..] => 3 + usize::from(data_bytes),
        _ => return None,
    };
    let (body, rest) = bytes.split_at_checked(size)?;
    rest.starts_with(&CRC.checksum(body).to_le_bytes())
        .then_some(body)
}

fn tcp_frame_size(bytes: &[u8]) -> Result<Option<usize>, &'static str> {
    match bytes.first_chunk::<TCP_HEADER_BYTES>() {
        None => Ok(None),
        Some([_, _, 0, 0, 0, size @ 3..=254]) => Ok(Some(TCP_HEADER_BYTES + usize::from(*size))),
        Some(_) => Err(
            "what it sends is no Modbus TCP; a transparent serial server needs framing = \"rtu\"",
        ),
    }
}
