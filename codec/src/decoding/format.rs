//! A format file, compiled once.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::decoding::builtin::BUILTIN_FORMATS;
use crate::decoding::frame::Frame;
use crate::document::{DocumentError, Node, suggest};
use crate::fault::Fault;
use crate::language::candidate::{Candidate, Place};
use crate::language::declarations::Declarations;
use crate::language::framing::Framing;
use crate::language::message::{FormatContext, Message, Role, parse_name};
use crate::language::view::{ByteOrder, View};
use crate::script::Script;
use crate::values::schema::Schema;

/// The text goes into every spool segment.
const MAX_TEXT_BYTES: usize = 256 << 10;
/// What reads the data that a codec returns.
const SCRIPT_FORMAT: &str = r#"
    frame = { end = "message", max_size = 65536 }
    messages = { name = "uplink", read = [{ json = true, read = [{ members = "" }] }] }
"#;

/// What stands for a source that gets no frames.
const NO_FRAMES: &str = r#"
    frame = { end = "message" }
    messages = { name = "none", read = [{ require = "false" }] }
"#;

/// Names one exact text of a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FormatId(pub(crate) [u8; 8]);

pub struct Format {
    id: FormatId,
    name: String,
    text: String,
    pub(crate) framing: Framing,
    pub(crate) messages: Vec<Message>,
    pub(crate) has_login: bool,
    /// The names in its rows. Its own messages come first.
    pub(crate) schema: Arc<Schema>,
    pub(crate) step_count: usize,
    has_open_names: bool,
    takes_payload: bool,
    keeps_frames: bool,
    pub(crate) script: Option<Script>,
    pub(crate) port: u8,
    pub(crate) payload: Option<Box<Format>>,
}

impl Format {
    /// `file` is named in errors, and its stem is the format's name unless the text gives one.
    /// If it ends in `.js`, the text is a LoRaWAN payload codec.
    pub fn parse(file: &str, text: &str) -> Result<Format, DocumentError> {
        Format::of_document(file, text, None)
    }

    /// From a table within another document, whose lines its errors name.
    pub fn of_table(name: &str, table: &Node) -> Result<Format, DocumentError> {
        table.entries()?;
        Format::of_document(&format!("{name}.toml"), &table.to_toml(), Some(table))
    }

    fn of_document(file: &str, text: &str, parsed: Option<&Node>) -> Result<Format, DocumentError> {
        let is_script = file.to_lowercase().ends_with(".js");
        if text.len() > MAX_TEXT_BYTES && !is_script {
            return Err(DocumentError::new(
                file,
                format_args!("a format file has at most {MAX_TEXT_BYTES} bytes"),
            ));
        }
        let root = match parsed {
            Some(root) => root.clone(),
            None => Node::parse(file, if is_script { SCRIPT_FORMAT } else { text })?,
        };
        root.allow(&[
            "name",
            "byte_order",
            "frame",
            "filler",
            "groups",
            "messages",
        ])?;
        let stem = || {
            Path::new(file)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let name = root.optional("name", parse_name)?.unwrap_or_else(stem);
        let order = ByteOrder::of(&root, ByteOrder::Big)?;
        let framing = Framing::parse(root.require("frame")?, root.get("filler"), order)?;
        let messages = root.require("messages")?.items().iter();
        if messages.len() == 0 {
            return Err(root
                .require("messages")?
                .error("a format needs at least one message"));
        }
        let context = FormatContext {
            format_name: &name,
            order,
            framing: &framing,
            groups: root.get("groups"),
        };
        let mut declarations = Declarations::default();
        let mut messages: Vec<_> = messages
            .map(|n| Message::parse(n, &context, &mut declarations))
            .collect::<Result<_, _>>()?;
        messages
            .iter_mut()
            .for_each(|message| message.mark_whole_fields(&declarations));
        let deciding_bits = deciding_bits(&framing, &messages);
        for message in &mut messages {
            message.deciding_bits = deciding_bits.filter(|_| message.fits_by_size());
        }
        let message_names: Vec<&str> = messages.iter().map(|message| &*message.name.text).collect();
        Ok(Format {
            id: FormatId(xxh3_64(format!("{name}\0{text}").as_bytes()).to_le_bytes()),
            schema: Schema::of_messages(&name, &message_names, &declarations.names),
            name,
            text: text.into(),
            has_login: messages.iter().any(|message| message.role == Role::Login),
            step_count: declarations.steps,
            has_open_names: declarations.has_open_names,
            takes_payload: declarations.takes_payload,
            keeps_frames: framing.is_self_contained() && messages.iter().all(Message::is_plain),
            script: is_script.then(|| Script::load(file, text)).transpose()?,
            port: 1,
            payload: None,
            framing,
            messages,
        })
    }

    pub fn builtin(name: &str) -> Result<Format, DocumentError> {
        let Some(builtin) = BUILTIN_FORMATS
            .iter()
            .find(|builtin| builtin.name.eq_ignore_ascii_case(name))
        else {
            let hint = suggest(name, &BUILTIN_FORMATS.map(|builtin| builtin.name));
            let problem =
                format_args!("no built-in format, and no path ending in .toml or .js; {hint}");
            return Err(DocumentError::new(format_args!("{name:?}"), problem));
        };
        Format::parse(&format!("{}.toml", builtin.name), builtin.text)
    }

    /// For a source that makes its rows itself. It rejects every frame, and tells which messages and fields there are.
    pub fn of_rows(name: &str, schema: &Arc<Schema>) -> Result<Format, DocumentError> {
        let format = Format::parse(name, NO_FRAMES)?;
        Ok(Format {
            id: FormatId(schema.id),
            schema: schema.clone(),
            ..format
        })
    }

    /// With the format that decodes the bytes in its envelopes. An error says why that cannot be.
    pub fn with_payload(mut self, payload: Format) -> Result<Format, String> {
        if !self.takes_payload {
            return Err(format!(
                "the format {:?} is no envelope such as \"chirpstack\", so it has no payload",
                self.name
            ));
        }
        let both = [&self.schema, &payload.schema];
        let messages: Vec<&str> = both
            .iter()
            .flat_map(|schema| &schema.messages)
            .map(|message| &*message.text)
            .collect();
        let names = both
            .iter()
            .flat_map(|schema| &schema.names)
            .map(|name| ((name.text.clone(), name.after.clone()), name.is_whole));
        self.schema = Schema::of_messages(&self.name, &messages, &Vec::from_iter(names));
        self.id.0 = xxh3_64_with_seed(&payload.id.0, u64::from_le_bytes(self.id.0)).to_le_bytes();
        self.has_open_names = payload.has_open_names;
        self.payload = Some(Box::new(payload));
        Ok(self)
    }

    /// With the `fPort` that a codec is given. An error says why that cannot be.
    pub fn with_port(mut self, port: u8) -> Result<Format, String> {
        if self.script.is_none() {
            return Err(
                "only a codec in a .js file takes a port, and an envelope brings its own".into(),
            );
        }
        self.id.0 = xxh3_64_with_seed(&self.id.0, port.into()).to_le_bytes();
        self.port = port;
        Ok(self)
    }

    pub fn id(&self) -> FormatId {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether its text is JavaScript rather than TOML.
    pub fn is_script(&self) -> bool {
        self.script.is_some()
    }

    pub fn max_frame_bytes(&self) -> usize {
        self.framing.max_size
    }

    /// Whether its frames give the same readings at any time and at little cost, and so are stored as they came.
    /// Only then do [`Format::open`] and [`Conversation::receive`](crate::Conversation::receive) read them.
    /// [`Format::decode`] reads those of any format.
    #[inline]
    pub fn keeps_frames(&self) -> bool {
        self.keeps_frames
    }

    /// The names in the rows that [`Format::decode`] makes.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Whether decoding may take long enough to hold others up.
    pub fn runs_script(&self) -> bool {
        self.script.is_some()
            || self
                .payload
                .as_ref()
                .is_some_and(|payload| payload.runs_script())
    }

    /// Whether nothing but the end of a datagram or message ends its frames.
    pub fn needs_messages(&self) -> bool {
        self.framing
            .shapes
            .iter()
            .all(|shape| shape.is_whole_message())
    }

    /// Whether a reading may have such a field.
    pub fn has_field(&self, name: &str) -> bool {
        self.has_open_names || self.schema.names.iter().any(|known| known.fits(name))
    }

    pub fn has_message(&self, name: &str) -> bool {
        self.schema
            .messages
            .iter()
            .any(|message| message.text == name)
    }

    pub fn has_checksum(&self) -> bool {
        self.framing
            .shapes
            .iter()
            .all(|shape| !shape.checksums.is_empty())
    }

    /// The frame that the bytes begin with, if it is whole and passes its checks.
    pub fn intact_frame<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if let Candidate::Intact { size, .. } = self.framing.examine(bytes, Place::IN_STREAM) {
            bytes.get(..size)
        } else {
            None
        }
    }

    /// The whole frame that starts `bytes`, if its start and end are right, whatever its checksum.
    pub fn claimed_frame<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        match self.framing.examine(bytes, Place::IN_STREAM) {
            Candidate::Intact { size, .. }
            | Candidate::Bad {
                size: size @ 1.., ..
            } => bytes.get(..size),
            _ => None,
        }
    }

    pub fn has_replies(&self) -> bool {
        self.messages.iter().any(|message| message.reply.is_some())
    }

    /// Takes apart a run of frames from a [`Framer`](crate::Framer).
    #[inline]
    pub fn frames<'a>(&self, mut run: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(
            #[inline(always)]
            move || run.split_off(..self.framing.first_of_run(run, false)?.0),
        )
    }

    /// Finds the frame's message and checks that it fits. `None` means that the frame is ignored.
    #[inline(always)]
    pub fn open<'a>(&'a self, frame: &'a [u8]) -> Result<Option<Frame<'a>>, Fault> {
        match self.message_of(frame) {
            Some((message, view)) => Frame::open(message, view).map(Some),
            None => Ok(None),
        }
    }

    #[inline(always)]
    pub(crate) fn message_of<'a>(&self, frame: &'a [u8]) -> Option<(&Message, View<'a>)> {
        let shape = match (self.keeps_frames, self.framing.is_simple) {
            (true, true) => 0,
            (true, false) => self.framing.first_of_run(frame, false)?.1,
            (false, _) => return None,
        };
        let view = self.framing.shapes[usize::from(shape)].view(frame);
        // As a loop, since `find` is not inlined, which costs 3% of the agent's time.
        for message in &self.messages {
            if message.matches(view, shape) {
                return Some((message, view));
            }
        }
        None
    }
}

/// The bits that decide a frame's size and message, if all lie in its first eight bytes.
fn deciding_bits(framing: &Framing, messages: &[Message]) -> Option<u64> {
    let length = framing.shapes[0].length.as_ref()?;
    let conditions = messages.iter().flat_map(|message| &message.conditions);
    let values = conditions.map(|it| &it.value).chain(&length.values);
    let mut bytes = [0; 8];
    for value in values {
        // A sign flag may have one of its own, anywhere.
        let has_no_flag = value.places().count() == 1;
        let start = usize::try_from(value.at).ok().filter(|_| has_no_flag)?;
        bytes.get_mut(start..start + value.size)?.fill(0xFF);
    }
    framing.is_simple.then_some(u64::from_le_bytes(bytes))
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
