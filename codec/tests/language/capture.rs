//! Builds frames, and decodes them as the agent does.

use std::sync::Arc;

use edge_codec::{
    Arrival, Conversation, Cut, Fault, Format, FrameBuffer, JsonWriter, Naming, Outcome, Output,
    Piece, Reading, Received, parse_hex,
};
use serde_json::Value;

pub fn bytes(hex: &str) -> Vec<u8> {
    parse_hex(hex).unwrap()
}

pub fn format(text: &str) -> Arc<Format> {
    Arc::new(Format::parse("test.toml", text).unwrap_or_else(|error| panic!("{error}")))
}

pub fn builtin(name: &str) -> Arc<Format> {
    Arc::new(Format::builtin(name).unwrap())
}

/// A CRC bit by bit, low bit first, which shares nothing with the product's tables.
pub fn reflected_crc(bytes: &[u8], poly: u32, init: u32) -> u32 {
    let step = |crc: u32, _| {
        if crc & 1 == 1 {
            crc >> 1 ^ poly
        } else {
            crc >> 1
        }
    };
    bytes
        .iter()
        .fold(init, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

pub fn native_frame(version: u8, device: u64, time: i64, values: &[u8]) -> Vec<u8> {
    let length = (21 + values.len() as u16).to_be_bytes();
    let body = [
        &[0xED, 0x6E][..],
        &length,
        &[version],
        &device.to_be_bytes(),
        &time.to_be_bytes(),
        values,
    ]
    .concat();
    [
        &body[..],
        &(!reflected_crc(&body, 0xEDB8_8320, !0)).to_be_bytes(),
    ]
    .concat()
}

/// `content` runs from the protocol number to the serial number.
pub fn gt06_frame(content: &[u8]) -> Vec<u8> {
    let covered = [&[content.len() as u8 + 2], content].concat();
    let crc = !reflected_crc(&covered, 0x8408, 0xFFFF) as u16;
    [&[0x78, 0x78][..], &covered, &crc.to_be_bytes(), b"\r\n"].concat()
}

/// `covered` runs from the class to the payload's end.
pub fn ubx_frame(covered: &[u8]) -> Vec<u8> {
    let a: usize = covered.iter().map(|&byte| usize::from(byte)).sum();
    let b: usize = covered
        .iter()
        .rev()
        .zip(1..)
        .map(|(&byte, weight)| usize::from(byte) * weight)
        .sum();
    [&[0xB5, 0x62], covered, &[a as u8, b as u8]].concat()
}

pub fn plantower_frame(words: &[u16]) -> Vec<u8> {
    let head = [0x424D, 2 * words.len() as u16 + 2];
    let body: Vec<u8> = head
        .iter()
        .chain(words)
        .flat_map(|word| word.to_be_bytes())
        .collect();
    [
        &body[..],
        &body
            .iter()
            .map(|&byte| u16::from(byte))
            .sum::<u16>()
            .to_be_bytes(),
    ]
    .concat()
}

#[derive(Debug, Default)]
pub struct Decoded {
    /// Without the fillers.
    pub frames: Vec<Vec<u8>>,
    /// Where each of `frames` begins.
    pub offsets: Vec<usize>,
    /// As JSON text.
    pub readings: Vec<String>,
    /// What tells each reading from others of its device and time.
    pub distinctions: Vec<Option<u64>>,
    /// With the number of bytes.
    pub rejected: Vec<(Fault, usize)>,
    /// What `Format::decode` has said of the frames that it refused.
    pub details: Vec<String>,
    pub explanations: Vec<String>,
    pub ignored: usize,
    pub replies: Vec<u8>,
    /// The bytes of all pieces, in order.
    pub echo: Vec<u8>,
    pub most_held: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub is_message: bool,
    pub arrival_ns: i64,
    /// Use `Format::decode` even for a format that keeps its frames.
    pub as_rows: bool,
    pub explains: bool,
}

impl Decoded {
    /// One member of each reading.
    pub fn column(&self, pointer: &str) -> Value {
        let member = |text: &String| {
            let reading = serde_json::from_str::<Value>(text)
                .unwrap_or_else(|error| panic!("{error}: {text}"));
            reading
                .pointer(pointer)
                .cloned()
                .unwrap_or_else(|| panic!("no {pointer} in {text}"))
        };
        self.readings.iter().map(member).collect()
    }

    pub fn all_fields_are_objects(&self) -> bool {
        let fields = self.column("/fields");
        fields.as_array().unwrap().iter().all(Value::is_object)
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.rejected.iter().map(|(fault, _)| *fault).collect()
    }

    /// Requires that nothing was rejected, and that the readings have just these fields.
    #[track_caller]
    pub fn has_fields(&self, expected: Value) -> &Decoded {
        assert_eq!(self.rejected, [], "{:?}", self.details);
        let found = self.column("/fields");
        assert!(
            is_close(&found, &expected),
            "found    {found}\nexpected {expected}"
        );
        self
    }

    /// Requires one rejection and no reading.
    #[track_caller]
    pub fn is_refused(&self, fault: Fault, words: &str) {
        assert_eq!(
            self.faults(),
            [fault],
            "{:?} {:?}",
            self.details,
            self.readings
        );
        assert!(self.readings.is_empty() && self.replies.is_empty());
        assert!(
            self.details.concat().contains(words),
            "{words:?} is not in {:?}",
            self.details
        );
    }

    /// For each reading, the index of the first that dedup would take it for.
    pub fn firsts(&self) -> Vec<usize> {
        let (readings, key) = (self.column(""), ["device", "message", "time"]);
        let alike = |a: usize, b: usize| {
            key.iter()
                .all(|part| readings[a][part] == readings[b][part])
                && self.distinctions[a] == self.distinctions[b]
        };
        (0..self.readings.len())
            .map(|b| (0..b).find(|&a| alike(a, b)).unwrap_or(b))
            .collect()
    }

    fn add(&mut self, reading: &Reading, login: Option<&str>, arrival_ns: i64) {
        let naming = Naming {
            prefix: "",
            fallback: login.unwrap_or("unnamed"),
        };
        let mut json = Vec::new();
        JsonWriter::default().write(&mut json, reading, naming, arrival_ns);
        self.readings
            .push(format!("{{{}}}", String::from_utf8(json).unwrap()));
        self.distinctions.push(reading.distinction());
    }

    fn receive(
        &mut self,
        format: &Format,
        conversation: &mut Conversation,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        match conversation.receive(format, bytes)? {
            Received::Ignored => self.ignored += 1,
            Received::Control(frame) => frame.write_reply(&mut self.replies),
            Received::Readings(frame) => {
                frame
                    .readings()
                    .try_for_each(|reading| reading.time().and(reading.device()).map(drop))?;
                for reading in frame.readings() {
                    self.add(&reading, conversation.login.as_deref(), 0);
                }
                frame.write_reply(&mut self.replies);
            }
        }
        Ok(())
    }

    /// Gives false for a filler.
    fn make_rows(
        &mut self,
        format: &Format,
        login: &mut Option<String>,
        cut: Cut,
        arrival_ns: i64,
    ) -> Result<bool, Fault> {
        let mut output = Output::default();
        match format.decode(cut, login, Arrival::at(arrival_ns), &mut output) {
            Ok(Outcome::Filler) => return Ok(false),
            Ok(Outcome::Unmatched) => self.ignored += 1,
            Ok(Outcome::Readings(count)) => {
                let (definition, before) = (
                    edge_codec::Definition::Schema(format.schema().clone()),
                    self.readings.len(),
                );
                for reading in definition.readings(&output.rows) {
                    self.add(&reading, login.as_deref(), arrival_ns);
                }
                assert_eq!(self.readings.len() - before, count);
                self.replies.extend(output.replies);
            }
            Ok(other) => panic!("{other:?}"),
            Err(refusal) => {
                assert!(output.rows.is_empty() && output.replies.is_empty());
                let whole = refusal.to_string();
                let detail = whole.strip_prefix(&format!("{}: ", refusal.fault));
                self.details.push(detail.unwrap_or_default().into());
                return Err(refusal.fault);
            }
        }
        Ok(true)
    }

    fn take(
        &mut self,
        format: &Format,
        conversation: &mut Conversation,
        cut: Cut,
        options: Options,
    ) {
        let outcome = if format.keeps_frames() && !options.as_rows {
            self.receive(format, conversation, cut.bytes())
                .map(|()| true)
        } else {
            self.make_rows(format, &mut conversation.login, cut, options.arrival_ns)
        };
        if outcome != Ok(false) {
            self.frames.push(cut.bytes().to_vec());
            self.offsets.push(self.echo.len());
            self.explanations
                .extend(options.explains.then(|| format.explain_cut(cut)));
        }
        self.rejected
            .extend(outcome.err().map(|fault| (fault, cut.bytes().len())));
        self.echo.extend_from_slice(cut.bytes());
    }
}

/// Integers must be equal, and other numbers nearly so.
fn is_close(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_close(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| is_close(a, b)))
        }
        _ => found == expected,
    }
}

pub fn decode(format: &Arc<Format>, stream: &[u8]) -> Decoded {
    decode_reads(format, [stream])
}

pub fn decode_reads<'a>(
    format: &Arc<Format>,
    reads: impl IntoIterator<Item = &'a [u8]>,
) -> Decoded {
    decode_with(format, reads, Options::default())
}

pub fn decode_datagram(format: &Arc<Format>, datagram: &[u8]) -> Decoded {
    decode_with(
        format,
        [datagram],
        Options {
            is_message: true,
            ..Options::default()
        },
    )
}

pub fn decode_with<'a>(
    format: &Arc<Format>,
    reads: impl IntoIterator<Item = &'a [u8]>,
    options: Options,
) -> Decoded {
    let mut buffer = FrameBuffer::new(format.clone());
    buffer.framer.set_is_message(options.is_message);
    let (mut decoded, mut conversation) = (Decoded::default(), Conversation::default());
    for read in reads.into_iter().map(Some).chain([None]) {
        buffer.bytes.extend_from_slice(read.unwrap_or_default());
        // A message is whole before it is looked at.
        if options.is_message && read.is_some() {
            continue;
        }
        while let Some(piece) = buffer.next_piece(read.is_none()) {
            match piece {
                Piece::Frames(run) => {
                    for cut in format.cut(&run, decoded.echo.is_empty()) {
                        decoded.take(format, &mut conversation, cut, options);
                    }
                }
                Piece::Rejected(rejected) => {
                    decoded.echo.extend_from_slice(&rejected.bytes);
                    match decoded.rejected.last_mut() {
                        Some((_, size)) if rejected.continued => *size += rejected.bytes.len(),
                        _ => decoded
                            .rejected
                            .push((rejected.fault, rejected.bytes.len())),
                    }
                }
                Piece::Yield => {}
            }
        }
        decoded.most_held = decoded.most_held.max(buffer.bytes.len());
    }
    decoded
}

/// A format of whole messages, whose one message has these steps. TOML may follow the list.
pub fn steps_format(steps: &str, more: &str) -> Arc<Format> {
    format(&format!(
        "frame = {{ end = 'message', max_size = 1048576 }}\n[[messages]]\nname = 'm'\nread = [{steps}]\n{more}"
    ))
}

pub fn read(steps: &str, message: impl AsRef<[u8]>) -> Decoded {
    decode_datagram(&steps_format(steps, ""), message.as_ref())
}

/// Decodes one frame of a length byte and `body`, under a message named `m` with these keys.
pub fn decode_message(keys: &str, body: &str) -> Decoded {
    let text = format!(
        "frame.length = {{ at = 0, type = 'u8', add = 1 }}\n[[messages]]\nname = 'm'\n{keys}"
    );
    let body = bytes(body);
    decode(&format(&text), &[&[body.len() as u8], &body[..]].concat())
}
