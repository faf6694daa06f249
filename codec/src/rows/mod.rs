//! From one whole frame to rows, for formats whose frames are decoded once.

mod blocks;
pub(crate) mod cuts;
mod input;
pub(crate) mod machine;
mod members;
mod naturals;
pub(crate) mod outcome;
pub(crate) mod pipeline;
mod values;
