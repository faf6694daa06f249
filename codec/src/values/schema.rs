//! The names that rows refer to by number. A segment holds them once.

use std::collections::HashMap;
use std::sync::Arc;

use crate::values::digits::{Snippet, message_snippet};
use crate::values::visitor::Name;

/// The names of some messages and of their fields.
pub struct Schema {
    pub(crate) id: [u8; 8],
    pub(crate) messages: Vec<MessageName>,
    pub(crate) names: Vec<Name>,
    /// The places of the names that hold no number.
    pub(crate) places: HashMap<String, u32>,
    stored: Vec<u8>,
}

pub(crate) struct MessageName {
    pub text: String,
    /// `,"message":"name","time":"`
    pub json: Snippet,
    /// A hash of the format's name and this one: the first part of a dedup key.
    pub kind: u64,
}

impl MessageName {
    pub fn new(format: &str, message: &str) -> MessageName {
        MessageName {
            text: message.into(),
            json: message_snippet(message),
            kind: xxhash_rust::xxh3::xxh3_64(
                format!("{}:{format}{message}", format.len()).as_bytes(),
            ),
        }
    }
}

/// A name, or the two texts around a number.
pub(crate) type NameParts = (String, Option<String>);
/// A name, and whether its numbers [are all whole](crate::FieldName::is_whole).
pub(crate) type Declared = (NameParts, bool);

impl Schema {
    /// `producer` names what makes the readings. Dedup treats it as it does the name of a format.
    pub fn new(producer: &str, message: &str, fields: &[&str]) -> Arc<Schema> {
        let names: Vec<Declared> = fields
            .iter()
            .map(|name| ((name.to_string(), None), false))
            .collect();
        Schema::of_messages(producer, &[message], &names)
    }

    pub(crate) fn of_messages(
        producer: &str,
        messages: &[&str],
        names: &[Declared],
    ) -> Arc<Schema> {
        // Writing to memory cannot fail.
        let stored = postcard::to_stdvec(&(producer, messages, names)).unwrap_or_default();
        let plain = names
            .iter()
            .zip(0..)
            .filter(|(((_, after), _), _)| after.is_none());
        let name = |((text, after), is_whole): &Declared| {
            let mut name = Name::new(text, after.as_deref());
            name.is_whole = *is_whole;
            name
        };
        Arc::new(Schema {
            id: xxhash_rust::xxh3::xxh3_64_with_seed(&stored, 1).to_le_bytes(),
            messages: messages
                .iter()
                .map(|message| MessageName::new(producer, message))
                .collect(),
            names: names.iter().map(name).collect(),
            places: plain
                .map(|(((text, _), _), place)| (text.clone(), place))
                .collect(),
            stored,
        })
    }

    /// Reads what [`Definition::as_bytes`](crate::Definition::as_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Option<Arc<Schema>> {
        let (producer, messages, names): (&str, Vec<&str>, Vec<Declared>) =
            postcard::from_bytes(bytes).ok()?;
        Some(Schema::of_messages(producer, &messages, &names))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.stored
    }
}
