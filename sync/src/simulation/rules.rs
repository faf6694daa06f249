//! Rules whose outcome the checker can work out from a reading's number.

use edge_state::{Judge, Ruling, Subject};

pub fn raises_alert(number: u32) -> bool {
    number.is_multiple_of(13)
}

pub fn is_withheld(number: u32) -> bool {
    number.is_multiple_of(5)
}

pub struct Rules(pub [String; 1]);

impl Judge for Rules {
    fn rule_names(&self) -> &[String] {
        &self.0
    }

    fn rule_on(&mut self, subject: &Subject) -> Ruling {
        let mut digits = Vec::new();
        subject.reading.write_field("n", &mut digits);
        let number = String::from_utf8(digits).unwrap().parse().unwrap();
        Ruling { withhold: is_withheld(number), alerts: raises_alert(number).into() }
    }
}
