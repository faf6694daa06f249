//! What the messages of one format have declared so far, while it is parsed.

use std::collections::HashMap;

use crate::values::schema::{Declared, NameParts};

/// The field names that all messages share, and the counts that are limited for the whole format.
#[derive(Default)]
pub(crate) struct Declarations {
    pub names: Vec<Declared>,
    places: HashMap<NameParts, u32>,
    pub steps: usize,
    pub patterns: usize,
    /// Some fields get their names from the input.
    pub has_open_names: bool,
    pub takes_payload: bool,
}

impl Declarations {
    pub fn place_of(&mut self, name: NameParts, is_whole: bool) -> u32 {
        let place = *self.places.entry(name).or_insert_with_key(|name| {
            self.names.push((name.clone(), true));
            self.names.len() as u32 - 1
        });
        self.names[place as usize].1 &= is_whole;
        place
    }

    /// Whether every field of this name so far holds only whole numbers.
    pub fn is_whole(&self, name: &str) -> bool {
        self.places
            .get(&(name.into(), None))
            .is_some_and(|place| self.names[*place as usize].1)
    }
}
