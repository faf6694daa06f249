//! What the fuzz targets do with their input.

pub mod damage;
pub mod decoding;
pub mod specimen;
