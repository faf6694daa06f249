//! `edge-agent schema`.

mod documents;
mod parsers;
mod walk;
