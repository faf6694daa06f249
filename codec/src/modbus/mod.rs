//! Modbus without its I/O: register maps, read requests, and their answers on TCP and RTU.

mod wire;

mod register;

mod map;
mod map_file;

pub use self::map::{RegisterMap, Span};
pub use self::wire::{Answer, Exception, Request};
