//! The far end of a simulated link, which holds what arrives to the promises.

use std::collections::HashMap;

type Identity = (u64, u64);

#[derive(Default)]
pub struct Consumer {
    numbers: HashMap<Identity, u32>,
    identities: HashMap<u32, Identity>,
    /// A reading that has come under two identities.
    pub repeated: Option<u32>,
}

fn after<'a>(line: &'a str, key: &str) -> &'a str {
    line.split_once(key).unwrap().1.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap()
}

impl Consumer {
    pub fn receive(&mut self, payload: &[u8]) {
        for line in std::str::from_utf8(payload).unwrap().lines() {
            let identity = (u64::from_str_radix(after(line, "\"stream\":\""), 16).unwrap(), after(line, "\"seq\":").parse().unwrap());
            let number = after(line, "\"n\":").parse().unwrap();
            assert_eq!(*self.numbers.entry(identity).or_insert(number), number, "{identity:?} names two readings");
            if *self.identities.entry(number).or_insert(identity) != identity {
                self.repeated = Some(number);
            }
        }
    }

    pub fn has(&self, number: u32) -> bool {
        self.identities.contains_key(&number)
    }
}
