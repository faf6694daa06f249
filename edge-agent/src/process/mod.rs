//! What any long-running process needs: memory, descriptors, a log and an exit status.

pub mod allocator;
pub mod code_pages;
pub mod descriptors;
pub mod exit;
pub mod log;
