//! `decode`: a capture to readings, with the reason for every byte that is none.

mod trial;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use edge_codec::{
    BUILTIN_FORMATS, Definition, DocumentError, Format, JsonWriter, Naming, Outcome, Output,
    escape_json_controls,
};
use edge_state::NewReading;

use self::trial::Trial;
use crate::capture::guess::{Sample, Suspects};
use crate::capture::parts::Capture;
use crate::capture::walk::{Event, Totals, Walk};
use crate::cli::DecodeArgs;
use crate::keys::files::load_format;

const MAX_COMPLAINTS: u64 = 100;

struct Printer<'a> {
    args: &'a DecodeArgs,
    format: &'a Format,
    fallback: String,
    json: JsonWriter,
    out: BufWriter<io::Stdout>,
    suspects: Suspects,
    trial: Option<Trial>,
}

fn load(args: &DecodeArgs, name: &str) -> Result<Format, DocumentError> {
    let mut format = load_format(name)?;
    if let Some(payload) = &args.payload {
        format = format
            .with_payload(load_format(payload)?)
            .map_err(|problem| DocumentError::new("--payload", problem))?;
    }
    match args.port {
        Some(port) => format
            .with_port(port)
            .map_err(|problem| DocumentError::new("--port", problem)),
        None => Ok(format),
    }
}

fn open(args: &DecodeArgs) -> Result<Capture> {
    let path = args.file.as_ref().filter(|path| path.as_os_str() != "-");
    let name = path.map_or("stdin".into(), |path| path.display().to_string());
    let input: Box<dyn io::Read> = match path {
        Some(path) => Box::new(std::fs::File::open(path).context(name.clone())?),
        None => Box::new(io::stdin()),
    };
    Capture::new(name, input, args.hex, args.lines)
}

pub fn run(args: &DecodeArgs) -> Result<()> {
    let Some(name) = &args.format else {
        return list_fitting_formats(args);
    };
    let format = Arc::new(load(args, name)?);
    let mut capture = open(args)?;
    let mut printer = Printer {
        args,
        format: &format,
        fallback: args
            .device
            .clone()
            .unwrap_or(format!("decode/{}", capture.name)),
        json: JsonWriter::default(),
        out: BufWriter::new(io::stdout()),
        suspects: Suspects::default(),
        trial: args.rule.as_deref().map(Trial::new).transpose()?,
    };
    let (mut walk, mut sample) = (Walk::new(&format), Sample::default());
    loop {
        let part = capture.next_part()?;
        sample.add(&part);
        walk.take(&part, |event, place, rejections| {
            printer.print(event, place, rejections)
        })?;
        printer.out.flush()?;
        if part.is_end() {
            return printer.finish(&walk.totals, &sample);
        }
    }
}

fn list_fitting_formats(args: &DecodeArgs) -> Result<()> {
    let (mut capture, mut sample) = (open(args)?, Sample::default());
    while let Some(part) =
        Some(capture.next_part()?).filter(|part| !part.is_end() && !sample.is_full())
    {
        sample.add(&part);
    }
    let fits = sample.fitting_formats();
    if fits.is_empty() {
        let count = BUILTIN_FORMATS.len();
        bail!(
            "none of the {count} built-in formats fits: {}\nTo write a format, see guides/text-instrument.md or guides/binary-sensor.md in the manual.",
            sample.advice(args)
        );
    }
    fits.iter()
        .try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
    Ok(writeln!(
        io::stderr(),
        "Name one with --format to see its readings."
    )?)
}

impl Printer<'_> {
    fn print(
        &mut self,
        event: Event,
        place: &dyn Fn() -> String,
        rejections: u64,
    ) -> io::Result<()> {
        match event {
            Event::Rejected(rejected) => {
                if let Some(frame) = self.format.claimed_frame(&rejected.bytes) {
                    self.explain(place, |format| format.explain(frame))?;
                    self.suspects.add(frame, rejected.fault);
                }
                self.complain(&rejected.bytes, rejected.fault, place, rejections)
            }
            Event::Frame {
                outcome: Ok(Outcome::Filler),
                ..
            } => Ok(()),
            Event::Frame {
                cut,
                outcome,
                output,
                login,
                arrival_ns,
            } => {
                self.explain(place, |format| format.explain_cut(cut))?;
                match outcome {
                    Ok(_) => self.readings(output, login, arrival_ns),
                    Err(refusal) => self.complain(cut.bytes(), refusal, place, rejections),
                }
            }
        }
    }

    fn explain(
        &mut self,
        place: &dyn Fn() -> String,
        notes: impl FnOnce(&Format) -> String,
    ) -> io::Result<()> {
        if self.args.explain {
            let text = format!("\nframe at {}\n{}", place(), notes(self.format));
            self.out.write_all(&escape_json_controls(text.as_bytes()))?;
        }
        Ok(())
    }

    fn complain(
        &mut self,
        bytes: &[u8],
        cause: impl Display,
        place: &dyn Fn() -> String,
        rejections: u64,
    ) -> io::Result<()> {
        if rejections <= MAX_COMPLAINTS {
            self.out.flush()?;
            let (start, more) = (
                hex::encode(&bytes[..bytes.len().min(16)]),
                if bytes.len() > 16 { "..." } else { "" },
            );
            let cause = crate::process::log::printable(&cause.to_string());
            writeln!(
                io::stderr(),
                "{}: rejected {} bytes ({start}{more}): {cause}",
                place(),
                bytes.len()
            )?;
        }
        Ok(())
    }

    fn readings(
        &mut self,
        output: &Output,
        login: Option<&str>,
        arrival_ns: i64,
    ) -> io::Result<()> {
        let (naming, mut lines) = (
            Naming {
                prefix: "",
                fallback: login.unwrap_or(&self.fallback),
            },
            Vec::new(),
        );
        for reading in Definition::Schema(self.format.schema().clone()).readings(&output.rows) {
            let new = NewReading::outside_store(reading, &self.args.source, naming, arrival_ns);
            if self.trial.as_mut().is_none_or(|trial| trial.matches(&new)) {
                lines.push(b'{');
                self.json.write(&mut lines, &reading, naming, arrival_ns);
                lines.extend_from_slice(if reading.is_timed() {
                    b"}\n"
                } else {
                    b",\"timed\":false}\n"
                });
            }
        }
        self.out.write_all(&escape_json_controls(&lines))?;
        if self.args.explain && !output.replies.is_empty() {
            writeln!(self.out, "reply: {}", hex::encode(&output.replies))?;
        }
        Ok(())
    }

    fn finish(self, totals: &Totals, sample: &Sample) -> Result<()> {
        let Totals {
            frames,
            readings,
            ignored,
            rejected,
            ..
        } = *totals;
        let mut err = io::stderr();
        if rejected + ignored > 0 {
            writeln!(
                err,
                "{frames} well-formed frames, {readings} readings, {ignored} frames with no reading, {rejected} rejections"
            )?;
        }
        self.trial
            .iter()
            .try_for_each(|trial| writeln!(err, "{}", trial.summary(readings)))?;
        let guesses = self.suspects.guesses(self.format, totals);
        if !guesses.is_empty() {
            writeln!(
                err,
                "the {} frames tried would pass with:",
                self.suspects.0.len()
            )?;
            guesses
                .iter()
                .try_for_each(|guess| writeln!(err, "  {guess}"))?;
            if self.suspects.0.len() < 3 {
                writeln!(
                    err,
                    "so few frames can pass by chance: try at least three different ones"
                )?;
            }
        }
        if frames == 0 && guesses.is_empty() && self.suspects.0.len() >= 3 {
            writeln!(
                err,
                "if these are whole frames, only the checksum is wrong, and no known one fits: check its `at`, `to` and `extra`"
            )?;
        }
        if frames == 0 && guesses.is_empty() {
            writeln!(err, "it looked for {}", self.format.describe_frames())?;
            match &sample.fitting_formats()[..] {
                [] => writeln!(err, "{}", sample.advice(self.args))?,
                fits => writeln!(err, "these built-in formats fit:\n  {}", fits.join("\n  "))?,
            }
        }
        if frames == 0 {
            bail!("no frame of the format {:?} was found", self.format.name());
        }
        Ok(())
    }
}
