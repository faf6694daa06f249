//! One frame's way to rows: its message, its steps or layout, the login and the reply.

use std::cell::RefCell;

use super::cuts::Cut;
use super::input::{Input, Material};
use super::machine::{Machine, PayloadDecoder, Scratch};
use super::outcome::{Flow, Outcome, Output, Refusal, Stop, refuse};
use crate::decoding::format::Format;
use crate::decoding::frame::Frame;
use crate::decoding::reading::Device;
use crate::fault::Fault;
use crate::language::candidate::{Candidate, Place};
use crate::language::expression::Datum;
use crate::language::message::{Message, Role};
use crate::language::step::{HAS_PAYLOAD, NOW, READINGS};
use crate::language::view::View;
use crate::values::row_writer::Copier;

/// What the readings of one frame may take as rows.
pub const MAX_ROW_BYTES: usize = 1 << 20;
const STEPS_A_BYTE: usize = 200;
const STEPS_AT_LEAST: usize = 20_000;
const SECOND_NS: i64 = 1_000_000_000;

thread_local! {
    /// One for a frame, and one more for its payload.
    #[allow(clippy::vec_box, reason = "each is large, and is moved out and back for every frame")]
    static SCRATCH: RefCell<Vec<Box<Scratch>>> = RefCell::default();
}

/// What decoding is told beside the frame.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Arrival {
    pub(crate) time_ns: i64,
    /// At most [`MAX_ROW_BYTES`].
    pub max_row_bytes: usize,
    port: Option<i128>,
}

impl Arrival {
    pub fn at(time_ns: i64) -> Arrival {
        Arrival {
            time_ns,
            max_row_bytes: MAX_ROW_BYTES,
            port: None,
        }
    }
}

type Decoded<T> = Result<T, Box<Refusal>>;

impl Format {
    /// Appends a frame's rows and its reply, or with an error nothing. `login` is the id from the sender's last login.
    pub fn decode(
        &self,
        cut: Cut,
        login: &mut Option<String>,
        arrival: Arrival,
        output: &mut Output,
    ) -> Decoded<Outcome> {
        let Some(shape) = self.framing.shapes.get(usize::from(cut.shape)) else {
            return Ok(Outcome::Filler);
        };
        let opened = shape.open(cut.bytes).ok_or(Fault::Stop)?;
        let (mut view, mut start, data);
        (view, start) = (opened.view(), shape.data_start());
        if let Some(script) = &self.script {
            data = script.run(
                cut.bytes,
                arrival.port.unwrap_or(self.port.into()),
                arrival.time_ns,
            );
            (view, start) = (
                View::whole(
                    data.as_ref()
                        .map_err(|problem| Refusal::new(Fault::Codec, problem))?
                        .as_bytes(),
                ),
                0,
            );
        }
        let mut scratch = SCRATCH.with_borrow_mut(Vec::pop).unwrap_or_default();
        let (rows_before, mut outcome) = (output.rows.len(), Ok(Outcome::Unmatched));
        for (number, message) in self
            .messages
            .iter()
            .enumerate()
            .filter(|(_, message)| message.matches(view, cut.shape))
        {
            let job = Job {
                format: self,
                message,
                number,
                view,
                start,
                arrival,
            };
            match job.run(login, &mut scratch, output) {
                Ok(readings) => outcome = Ok(Outcome::Readings(readings)),
                Err(Stop::Refused(refusal)) if self.script.is_some() => {
                    outcome = Err(Refusal::new(Fault::Codec, refusal))
                }
                Err(Stop::Refused(refusal)) => outcome = Err(refusal),
                Err(Stop::NoMatch) => {
                    output.rows.truncate(rows_before);
                    output
                        .notes
                        .iter_mut()
                        .for_each(|notes| *notes = Default::default());
                    continue;
                }
            }
            if let Some(notes) = &mut output.notes {
                notes
                    .list
                    .insert(0, (0..0, format!("matches {:?}", message.name.text)));
            }
            break;
        }
        SCRATCH.with_borrow_mut(|pool| pool.push(scratch));
        outcome.inspect_err(|_| output.rows.truncate(rows_before))
    }

    /// The rows of an envelope's payload, which must hold whole frames.
    fn decode_payload(&self, mut bytes: &[u8], arrival: Arrival) -> Decoded<Vec<u8>> {
        let (mut output, mut login, mut is_start) = (Output::default(), None, true);
        while !bytes.is_empty() {
            let (size, shape) = match self.framing.examine(
                bytes,
                Place {
                    is_start: std::mem::take(&mut is_start),
                    ..Place::IN_RUN
                },
            ) {
                Candidate::Intact { size, shape } => (size, shape),
                Candidate::Bad { fault, .. } => {
                    return Err(Refusal::new(
                        Fault::Value,
                        format_args!("in the payload: {fault}"),
                    ));
                }
                Candidate::Incomplete => {
                    return Err(Refusal::new(
                        Fault::Short,
                        "the payload ends within a frame",
                    ));
                }
            };
            let arrival = Arrival {
                max_row_bytes: arrival.max_row_bytes.saturating_sub(output.rows.len()),
                ..arrival
            };
            self.decode(
                Cut {
                    bytes: &bytes[..size],
                    shape,
                },
                &mut login,
                arrival,
                &mut output,
            )?;
            bytes = &bytes[size..];
        }
        Ok(output.rows)
    }
}

/// A frame, and a message whose conditions it meets.
struct Job<'a> {
    format: &'a Format,
    message: &'a Message,
    number: usize,
    view: View<'a>,
    /// Where steps begin to read.
    start: usize,
    arrival: Arrival,
}

impl Job<'_> {
    /// Gives the number of readings.
    fn run(
        &self,
        login: &mut Option<String>,
        scratch: &mut Scratch,
        output: &mut Output,
    ) -> Flow<usize> {
        let Job {
            format,
            message,
            view,
            arrival,
            ..
        } = *self;
        scratch.variables.reset(message.slot_count);
        scratch.variables.slots[HAS_PAYLOAD] = Datum::Bool(format.payload.is_some());
        scratch.variables.slots[NOW] = Datum::Integer((arrival.time_ns / SECOND_NS).into());
        scratch.cells[0].clear();
        let decode_payload = |bytes: &[u8], port, time_ns| {
            let payload = format.payload.as_ref().ok_or(Fault::Value)?;
            Ok((
                payload.decode_payload(
                    bytes,
                    Arrival {
                        time_ns,
                        port,
                        ..arrival
                    },
                )?,
                &*payload.schema,
            ))
        };
        let mut machine = Machine {
            scratch,
            schema: &format.schema,
            distinctions: &message.distinctions,
            number: self.number,
            payload: format
                .payload
                .is_some()
                .then_some(&decode_payload as PayloadDecoder),
            max_rows_end: output.rows.len() + arrival.max_row_bytes,
            output,
            frame: view.bytes,
            arrival_ns: arrival.time_ns,
            budget: STEPS_AT_LEAST + 4 * format.step_count + STEPS_A_BYTE * view.bytes.len(),
            stamps: Default::default(),
            in_sample: false,
            has_samples: false,
            readings: 0,
        };
        let outcome = match &message.steps {
            Some(steps) => {
                let body = Input::of(Material::Bytes(&view.bytes[..view.body_end]));
                machine.run(
                    steps,
                    &mut Input {
                        next: self.start.min(body.end),
                        ..body
                    },
                )
            }
            None => self.copy_layout(&mut machine),
        };
        if let (Role::Login, Ok(()) | Err(Stop::Refused(_))) = (message.role, &outcome) {
            // What follows a failed login must not go to the device before it.
            let id = machine.scratch.variables.spelled(machine.stamps[0].device);
            *login = id.filter(|_| outcome.is_ok()).map(String::from);
        }
        outcome?;
        match message.role {
            Role::Login if login.is_none() => return refuse(Fault::Device, ""),
            Role::Login => {}
            _ if format.has_login && message.needs_login && login.is_none() => {
                return refuse(Fault::Login, "");
            }
            Role::Reading if !machine.has_samples => machine.write_row(self.number, None)?,
            _ => {}
        }
        let readings = machine.readings;
        if let Some(reply) = &message.reply {
            scratch.variables.slots[READINGS] = Datum::Integer(readings as i128);
            match reply.build(view.bytes, &mut scratch.variables, Some(&format.framing)) {
                Some(bytes) => output.replies.extend(bytes),
                None => return refuse(Fault::Short, "its reply lacks a part, or is too long"),
            }
        }
        Ok(readings)
    }

    fn copy_layout(&self, machine: &mut Machine) -> Flow {
        let fault = |fault| Stop::Refused(Refusal::new(fault, ""));
        let frame = Frame::open(self.message, self.view).map_err(fault)?;
        (machine.has_samples, machine.distinctions) = (true, &[]);
        for reading in frame.readings() {
            machine.scratch.cells[0].clear();
            machine.stamps[0].device = match reading.device().map_err(fault)? {
                Some(Device::Number(number)) => Datum::Integer(number.into()),
                Some(Device::Text(text)) => machine.scratch.variables.keep(&text),
                None => Datum::Null,
            };
            if self.message.role == Role::Reading {
                machine.stamps[0].time_ns = reading.time_at(self.arrival.time_ns).map_err(fault)?;
                reading.visit_fields(&mut Copier {
                    schema: machine.schema,
                    cells: &mut machine.scratch.cells[0],
                });
                machine.write_row(self.number, reading.distinction())?;
            }
        }
        Ok(())
    }
}
