//! A TOML file whose every value knows where it stands, so that any mistake can name file, line and key.

mod error;
mod rewriting;

use std::fmt::Display;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

pub use self::error::{DocumentError, invisible_characters};
use self::error::{Origin, may_be_secret};
pub(crate) use self::error::{Result, suggest};
use crate::hex_text::parse_hex;

/// Of a parent's key, which all its children share.
const MAX_KEY_CHARS: usize = 120;

/// A value of a TOML file.
#[derive(Clone, Debug)]
pub struct Node {
    key: Key,
    origin: Origin,
    content: Content,
}

/// A value's dotted name.
#[derive(Clone, Debug, Default)]
struct Key {
    parent: Arc<str>,
    /// With its dot or brackets.
    own: Box<str>,
}

impl Key {
    fn text(&self) -> String {
        format!("{}{}", self.parent, self.own)
    }

    fn as_parent(&self) -> Arc<str> {
        self.parent
            .chars()
            .chain(self.own.chars())
            .take(MAX_KEY_CHARS)
            .collect::<String>()
            .into()
    }

    fn member(parent: &Arc<str>, name: &str) -> Key {
        Key {
            parent: parent.clone(),
            own: if parent.is_empty() {
                name.into()
            } else {
                format!(".{name}").into()
            },
        }
    }
}

#[derive(Clone, Debug)]
enum Content {
    Text(String),
    Integer(i128),
    Float(f64),
    Boolean(bool),
    Datetime(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    /// `file` is the name that errors give.
    pub fn parse(file: &str, text: &str) -> Result<Node> {
        let (name, text): (Arc<str>, Arc<str>) = (file.into(), text.into());
        let origin = |at| Origin::File {
            name: name.clone(),
            text: text.clone(),
            at,
        };
        match DeTable::parse(&text) {
            Ok(table) => Node::convert(
                Key::default(),
                &DeValue::Table(table.into_inner()),
                0,
                &origin,
            ),
            Err(error) => {
                Err(origin(error.span().map_or(0, |span| span.start)).error("", error.message()))
            }
        }
    }

    fn convert(
        key: Key,
        value: &DeValue,
        at: usize,
        origin: &dyn Fn(usize) -> Origin,
    ) -> Result<Node> {
        let out_of_range = || origin(at).error(&key.text(), "the number is out of range");
        let parent = if matches!(value, DeValue::Array(_) | DeValue::Table(_)) {
            key.as_parent()
        } else {
            Arc::default()
        };
        let item_key = |index| Key {
            parent: parent.clone(),
            own: format!("[{index}]").into(),
        };
        let content = match value {
            DeValue::String(text) => Content::Text(text.to_string()),
            DeValue::Integer(n) => Content::Integer(
                i128::from_str_radix(n.as_str(), n.radix()).map_err(|_| out_of_range())?,
            ),
            DeValue::Float(n) => Content::Float(n.as_str().parse().map_err(|_| out_of_range())?),
            DeValue::Boolean(flag) => Content::Boolean(*flag),
            DeValue::Datetime(time) => Content::Datetime(time.to_string()),
            DeValue::Array(items) => Content::List(
                (items.iter().enumerate())
                    .map(|(i, item)| {
                        Node::convert(item_key(i), item.get_ref(), item.span().start, origin)
                    })
                    .collect::<Result<_>>()?,
            ),
            DeValue::Table(table) => Content::Table(
                (table.iter())
                    .map(|(name, item)| {
                        let node = Node::convert(
                            Key::member(&parent, name.get_ref()),
                            item.get_ref(),
                            name.span().start,
                            origin,
                        );
                        Ok((name.get_ref().to_string(), node?))
                    })
                    .collect::<Result<_>>()?,
            ),
        };
        Ok(Node {
            origin: origin(at),
            key,
            content,
        })
    }

    /// An empty table that stands for a file of another kind than TOML.
    pub(crate) fn of_file(file: &str, text: &str) -> Node {
        Node {
            key: Key::default(),
            // Each byte keeps its offset.
            origin: Origin::File {
                name: file.into(),
                text: text.replace("\r\n", " \n").replace('\r', "\n").into(),
                at: 0,
            },
            content: Content::Table(Vec::new()),
        }
    }

    /// An empty table that stands at this offset of the same file.
    pub(crate) fn table_at(&self, name: &str, offset: usize) -> Node {
        let mut origin = self.origin.clone();
        if let Origin::File { at, .. } = &mut origin {
            *at = offset;
        }
        Node {
            key: Key::member(&self.key.as_parent(), name),
            origin,
            content: Content::Table(Vec::new()),
        }
    }

    /// This table with a key set as by [`Node::set`], but standing where the table does.
    pub(crate) fn with(self, name: &str, typed: &str) -> Node {
        let key = Key::member(&self.key.as_parent(), name);
        let parsed = DeValue::parse(typed).ok();
        let node = parsed.and_then(|value| {
            Node::convert(key.clone(), value.get_ref(), 0, &|_| self.origin.clone()).ok()
        });
        let node = node.unwrap_or(Node {
            key,
            origin: self.origin.clone(),
            content: Content::Text(typed.into()),
        });
        let mut table = self.without(&[name]);
        if let Content::Table(entries) = &mut table.content {
            entries.push((name.into(), node));
        }
        table
    }

    pub fn without(mut self, keys: &[&str]) -> Node {
        if let Content::Table(entries) = &mut self.content {
            entries.retain(|(name, _)| !keys.contains(&name.as_str()));
        }
        self
    }

    /// Sets a dotted key. What is not a TOML value is taken as text, so a shell needs no second pair of quotes.
    pub fn set(&mut self, dotted_key: &str, typed: &str) -> Result<()> {
        let origin = Origin::Override {
            typed: typed.into(),
        };
        let mut node = self;
        for name in dotted_key.split('.').map(str::trim) {
            let key = Key::member(&node.key.as_parent(), name);
            let Content::Table(entries) = &mut node.content else {
                return Err(origin.error(
                    dotted_key,
                    format_args!("{} is not a table", node.key.text()),
                ));
            };
            let index = entries
                .iter()
                .position(|(known, _)| known == name)
                .unwrap_or_else(|| {
                    entries.push((
                        name.into(),
                        Node {
                            key,
                            origin: origin.clone(),
                            content: Content::Table(Vec::new()),
                        },
                    ));
                    entries.len() - 1
                });
            node = &mut entries[index].1;
        }
        let key = node.key.clone();
        *node = match DeValue::parse(typed) {
            Ok(value) => Node::convert(key, value.get_ref(), 0, &|_| origin.clone())?,
            Err(_) => Node {
                key,
                origin,
                content: Content::Text(typed.into()),
            },
        };
        Ok(())
    }

    pub fn error(&self, problem: impl Display) -> DocumentError {
        self.origin.error(&self.key.text(), problem)
    }

    /// An error that quotes the value.
    pub fn expected(&self, what: impl Display) -> DocumentError {
        let found = match &self.content {
            Content::Text(text) if may_be_secret(&format!("{} {text}", self.key.text())) => {
                "other text".into()
            }
            Content::Text(text) => format!("{text:?}"),
            Content::Integer(_) | Content::Float(_) if may_be_secret(&self.key.text()) => {
                "another number".into()
            }
            Content::Integer(n) => n.to_string(),
            Content::Float(n) => format!("{n:?}"),
            Content::Boolean(flag) => flag.to_string(),
            Content::Datetime(time) => time.clone(),
            Content::List(_) => "a list".into(),
            Content::Table(_) => "a table".into(),
        };
        self.error(format_args!("expected {what}, found {found}"))
    }

    pub fn entries(&self) -> Result<&[(String, Node)]> {
        match &self.content {
            Content::Table(entries) => Ok(entries),
            _ => Err(self.expected("a table")),
        }
    }

    /// Checks that this is a table with no other keys.
    pub fn allow(&self, keys: &[&str]) -> Result<()> {
        match self
            .entries()?
            .iter()
            .find(|(name, _)| !keys.contains(&name.as_str()))
        {
            Some((name, node)) => {
                Err(node.error(format_args!("unknown key; {}", suggest(name, keys))))
            }
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Content::Table(entries) = &self.content else {
            return None;
        };
        entries
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, node)| node)
    }

    pub fn require(&self, key: &str) -> Result<&Node> {
        self.entries()?;
        self.get(key)
            .ok_or_else(|| self.error(format_args!("the key `{key}` is missing")))
    }

    /// Reads a key if it is there.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The items of a list. A single value stands for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.content, Content::Table(_))
    }

    pub fn text(&self) -> Result<&str> {
        match (&self.content, &self.origin) {
            (Content::Text(text), _) => Ok(text),
            (Content::Integer(_) | Content::Float(_), Origin::Override { typed }) => Ok(typed),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.content {
            Content::Boolean(flag) => Ok(flag),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn integer<T: TryFrom<i128> + PartialOrd + Display>(
        &self,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<T> {
        (self
            .as_integer()
            .and_then(|n| T::try_from(n).ok())
            .filter(|n| range.contains(n)))
        .ok_or_else(|| {
            self.expected(format_args!(
                "a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub(crate) fn as_integer(&self) -> Option<i128> {
        match self.content {
            Content::Integer(n) => Some(n),
            _ => None,
        }
    }

    pub fn number(&self) -> Result<f64> {
        match self.content {
            Content::Integer(n) => Ok(n as f64),
            Content::Float(n) if n.is_finite() => Ok(n),
            _ => Err(self.expected("a number")),
        }
    }

    pub(crate) fn datetime(&self) -> Result<&str> {
        match &self.content {
            Content::Datetime(text) | Content::Text(text) => Ok(text),
            _ => Err(self.expected("a date and time such as 1980-01-06T00:00:00Z")),
        }
    }

    pub fn hex(&self) -> Result<Vec<u8>> {
        let bytes = self
            .text()
            .ok()
            .and_then(|text| parse_hex(text).ok())
            .filter(|bytes| !bytes.is_empty());
        bytes.ok_or_else(|| self.expected("hex bytes in quotes, such as \"AA 55\""))
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let text = self
            .text()
            .map_err(|_| self.expected(format_args!("one of {words:?}")))?;
        (choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text))
            .map(|(_, choice)| *choice))
        .ok_or_else(|| {
            self.error(format_args!(
                "unknown value {text:?}; {}",
                suggest(text, &words)
            ))
        })
    }
}
