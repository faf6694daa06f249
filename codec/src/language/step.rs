//! The steps of a message's `read` list, as they are run.

use regex::bytes::Regex;

use crate::language::expression::Expression;
use crate::language::scaling::Scaling;
use crate::language::time::Time;
use crate::language::value::Value;
use crate::language::view::ByteOrder;

/// Names that every message has, by their slots.
pub(crate) const GIVEN_NAMES: [&str; 3] = ["has_payload", "now", "readings"];
pub(crate) const HAS_PAYLOAD: usize = 0;
pub(crate) const NOW: usize = 1;
pub(crate) const READINGS: usize = 2;

pub(crate) struct Step {
    pub condition: Option<Expression>,
    pub action: Action,
}

pub(crate) enum Action {
    Read(Box<Read>),
    /// The commonest steps have fast paths: a binary number that follows the value before, and a cell by its place.
    ReadNext(Box<Read>),
    ReadNatural(Natural),
    ReadCell(Box<Read>, Option<usize>),
    Compute(Box<Compute>),
    /// Goes to an offset, and then on by a count.
    Move(Option<Expression>, Option<Expression>),
    /// Unless it holds, the frame is of another message.
    Match(Expression),
    /// Unless it holds, the frame is rejected. With its text.
    Require(Expression, String),
    Device(Expression),
    Time(Box<Time<Expression>>),
    Switch(Box<Switch>),
    Repeat(Box<Repeat>),
    Block(Box<Block>),
    /// Makes a field of each member of a JSON object.
    Members(Vec<String>),
}

/// Where a step finds its bytes. With nothing set, they are those that come next.
#[derive(Default)]
pub(crate) struct Locator {
    /// In bytes or cells.
    pub at: Option<Expression>,
    pub size: Option<Expression>,
    pub key: Option<Vec<u8>>,
    pub path: Option<Vec<String>>,
    /// Any one of these bytes ends it.
    pub until: Option<Vec<u8>>,
    pub pattern: Option<Regex>,
    /// Past the end it is missing, and no fault.
    pub is_optional: bool,
}

/// Where a value goes.
pub(crate) struct Target {
    pub slot: usize,
    pub field: Option<FieldTarget>,
    /// As it is written, for messages to people.
    pub label: String,
}

#[derive(Clone, Copy)]
pub(crate) enum FieldTarget {
    /// By its place among the format's names.
    Declared(u32),
    /// With the slot whose value stands in the name.
    Template(u32, usize),
}

pub(crate) struct Read {
    pub target: Target,
    pub locator: Locator,
    /// `None` takes a JSON value as it is.
    pub value: Option<Value>,
    pub negative_if: Option<Expression>,
    pub count: Option<Count>,
}

/// An unsigned integer that follows the value before, and is taken as it is.
pub(crate) struct Natural {
    pub size: Size,
    pub order: ByteOrder,
    pub slot: usize,
    pub field: Option<FieldTarget>,
    /// For whatever the fast path does not cover.
    pub read: Box<Read>,
}

#[derive(Clone, Copy)]
pub(crate) enum Size {
    Fixed(usize),
    InSlot(usize),
}

pub(crate) struct Compute {
    pub target: Target,
    pub expression: Expression,
    pub scaling: Scaling,
}

pub(crate) enum Count {
    Rest,
    Of(Expression),
}

pub(crate) struct Switch {
    pub on: Expression,
    /// Each sorted, and with its branch.
    pub numbers: Vec<(i128, usize)>,
    pub texts: Vec<(String, usize)>,
    pub branches: Vec<Vec<Step>>,
    pub otherwise: Option<Vec<Step>>,
    pub label: String,
}

pub(crate) struct Repeat {
    pub count: Count,
    /// Its `size` is that of each round.
    pub locator: Locator,
    /// Each round is a reading.
    pub is_samples: bool,
    pub index_slot: Option<usize>,
    /// The slots that only the rounds set, which each begins without.
    pub own_slots: std::ops::Range<usize>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Base64,
    Hex,
}

pub(crate) struct Block {
    pub locator: Locator,
    pub encoding: Option<Encoding>,
    /// Zeros are added up to this size.
    pub pad_to: Option<usize>,
    pub content: Content,
    pub steps: Vec<Step>,
}

/// What a block's bytes are taken for.
pub(crate) enum Content {
    /// As those around it.
    Same,
    Cells(Split),
    Json,
    /// For the source's `payload` format, with the port.
    Payload(Option<Expression>),
}

pub(crate) struct Split {
    pub separator: Vec<u8>,
    /// What stands between a cell's key and its value.
    pub assign: Option<Vec<u8>>,
    pub quote: Option<u8>,
}
