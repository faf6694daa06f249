//! The far end of a simulated link, which holds what arrives to the promises.

use std::collections::{HashMap, HashSet};

use super::rules::{is_withheld, raises_alert};

type Identity = (u64, u64);

#[derive(Default)]
pub struct Consumer {
    numbers: HashMap<Identity, u32>,
    identities: HashMap<u32, Identity>,
    readings: HashSet<u32>,
    alerts: HashSet<u32>,
    /// A reading that has come under two identities.
    pub repeated: Option<u32>,
}

fn after<'a>(line: &'a str, key: &str) -> &'a str {
    line.split_once(key).unwrap().1.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap()
}

impl Consumer {
    pub fn receive(&mut self, payload: &[u8]) {
        for line in std::str::from_utf8(payload).unwrap().lines() {
            let identity = (
                u64::from_str_radix(after(line, "\"stream\":\""), 16).unwrap(),
                after(line, "\"seq\":").parse().unwrap(),
            );
            let number = after(line, "\"n\":").parse().unwrap();
            assert_eq!(*self.numbers.entry(identity).or_insert(number), number, "{identity:?} names two readings");
            let is_alert = line.contains("\"rule\"");
            assert!(if is_alert { raises_alert(number) } else { !is_withheld(number) }, "against the rules: {line}");
            if is_alert { &mut self.alerts } else { &mut self.readings }.insert(number);
            if *self.identities.entry(number).or_insert(identity) != identity {
                self.repeated = Some(number);
            }
        }
    }

    /// How many of this number's reading and alert have not come.
    pub fn lacks(&self, number: u32) -> u64 {
        u64::from(!is_withheld(number) && !self.readings.contains(&number))
            + u64::from(raises_alert(number) && !self.alerts.contains(&number))
    }
}
