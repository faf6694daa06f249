//! The format language. Each file parses one kind of table, and applies it to a frame's bytes.

pub(crate) mod candidate;
pub(crate) mod checksum;
mod crc_names;
pub(crate) mod declarations;
pub(crate) mod expression;
pub(crate) mod field;
pub(crate) mod framing;
pub(crate) mod layout;
pub(crate) mod message;
pub(crate) mod plain_key;
pub(crate) mod reply;
pub(crate) mod scaling;
mod spelled;
pub(crate) mod step;
pub(crate) mod step_parser;
mod stuffing;
pub(crate) mod time;
pub(crate) mod value;
pub(crate) mod view;
mod word;
