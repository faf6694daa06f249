//! The format language, through the crate's public API.

mod builtin;
mod capture;
mod checksums;
mod conversations;
mod explaining;
mod framing;
mod manual;
mod messages;
mod mistakes;
mod properties;
mod times;
mod values;
