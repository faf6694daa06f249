//! The arithmetic in a format's quotes, such as `"_size - 6"` or `"_flags & 0x04"`, and the values that it works on.

use std::cmp::Ordering;

use crate::document::{Node, Result};
use crate::language::scaling::Number;
use crate::values::visitor::Scalar;

const MAX_BYTES: usize = 400;

/// A value while a frame is read. A text is a place in [`Variables`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Datum {
    #[default]
    Null,
    Bool(bool),
    Integer(i128),
    Single(f32),
    Double(f64),
    Text(u32, u32),
}

impl From<Number> for Datum {
    #[inline(always)]
    fn from(number: Number) -> Datum {
        match number {
            Number::Null => Datum::Null,
            Number::Integer(number) => Datum::Integer(number),
            Number::Single(number) => Datum::Single(number),
            Number::Double(number) => Datum::Double(number),
        }
    }
}

impl Datum {
    #[inline(always)]
    pub fn number(self) -> Number {
        match self {
            Datum::Null | Datum::Text(..) => Number::Null,
            Datum::Bool(flag) => Number::Integer(flag.into()),
            Datum::Integer(number) => Number::Integer(number),
            Datum::Single(number) => Number::Single(number),
            Datum::Double(number) => Number::Double(number),
        }
    }

    #[inline(always)]
    pub fn integer(self) -> Option<i128> {
        match self {
            Datum::Integer(number) => Some(number),
            Datum::Bool(flag) => Some(flag.into()),
            _ => self
                .real()
                .filter(|real| real.fract() == 0.0)
                .map(|real| real as i128),
        }
    }

    pub fn real(self) -> Option<f64> {
        self.number().real()
    }

    /// All is true but null, false, zero and empty text.
    #[inline(always)]
    pub fn is_true(self) -> bool {
        match self {
            Datum::Bool(flag) => flag,
            Datum::Integer(number) => number != 0,
            Datum::Text(start, end) => start < end,
            _ => self.real().is_some_and(|real| real != 0.0),
        }
    }
}

/// What has been read so far, by the slots that [`Names`] gave out.
#[derive(Default)]
pub(crate) struct Variables {
    pub slots: Vec<Datum>,
    texts: String,
    /// The bytes, cells or items that are left in the part being read.
    pub remaining: usize,
}

impl Variables {
    /// Past this, further texts of one frame are null.
    const MAX_TEXT_BYTES: usize = 8 << 20;

    pub fn reset(&mut self, slots: usize) {
        self.slots.clear();
        self.slots.resize(slots, Datum::Null);
        self.texts.clear();
    }

    pub fn is_overfull(&self) -> bool {
        self.texts.len() > Variables::MAX_TEXT_BYTES
    }

    pub fn keep(&mut self, text: &str) -> Datum {
        let start = self.texts.len() as u32;
        self.texts.push_str(text);
        Datum::Text(start, self.texts.len() as u32)
    }

    pub fn keep_scalar(&mut self, scalar: Scalar) -> Datum {
        match scalar {
            Scalar::Null => Datum::Null,
            Scalar::Bool(flag) => Datum::Bool(flag),
            Scalar::Integer(number) => Datum::Integer(number),
            Scalar::Single(number) => Datum::Single(number),
            Scalar::Double(number) => Datum::Double(number),
            Scalar::Text(text) | Scalar::Json(text) => self.keep(text),
        }
    }

    #[inline(always)]
    pub fn scalar(&self, datum: Datum) -> Scalar<'_> {
        match datum {
            Datum::Null => Scalar::Null,
            Datum::Bool(flag) => Scalar::Bool(flag),
            Datum::Integer(number) => Scalar::Integer(number),
            Datum::Single(number) => Scalar::Single(number),
            Datum::Double(number) => Scalar::Double(number),
            Datum::Text(start, end) => Scalar::Text(&self.texts[start as usize..end as usize]),
        }
    }

    #[inline(always)]
    fn is_text(&self, datum: Datum, wanted: &str) -> bool {
        // Most are a letter or two, for which a call of `memcmp` costs more than the loop.
        matches!(self.scalar(datum), Scalar::Text(text) if text.bytes().eq(wanted.bytes()))
    }

    /// A text as it is, or a number's digits.
    pub fn spelled(&self, datum: Datum) -> Option<std::borrow::Cow<'_, str>> {
        Some(match self.scalar(datum) {
            Scalar::Text(text) => text.into(),
            Scalar::Integer(number) => number.to_string().into(),
            Scalar::Bool(flag) => flag.to_string().into(),
            _ => datum.real()?.to_string().into(),
        })
    }

    fn join(&mut self, left: Datum, right: Datum) -> Option<Datum> {
        let start = self.texts.len() as u32;
        for part in [left, right] {
            match part {
                _ if self.is_overfull() => return None,
                Datum::Text(start, end) => {
                    self.texts.extend_from_within(start as usize..end as usize)
                }
                _ => {
                    let digits = self.spelled(part)?.into_owned();
                    self.texts.push_str(&digits);
                }
            }
        }
        Some(Datum::Text(start, self.texts.len() as u32))
    }
}

/// Gives the slot of a name, or says why there is none.
pub(crate) type Names<'a> = &'a dyn Fn(&str) -> std::result::Result<usize, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Or,
    And,
    Compare(Ordering, bool),
    BitOr,
    BitXor,
    BitAnd,
    Left,
    Right,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Longer signs first. A higher level binds more tightly, so `a & 4 == 4` means what it seems to.
const OPERATORS: [(&str, u8, Operator); 18] = [
    ("||", 1, Operator::Or),
    ("&&", 2, Operator::And),
    ("<<", 7, Operator::Left),
    (">>", 7, Operator::Right),
    ("==", 3, Operator::Compare(Ordering::Equal, true)),
    ("!=", 3, Operator::Compare(Ordering::Equal, false)),
    ("<=", 3, Operator::Compare(Ordering::Greater, false)),
    (">=", 3, Operator::Compare(Ordering::Less, false)),
    ("<", 3, Operator::Compare(Ordering::Less, true)),
    (">", 3, Operator::Compare(Ordering::Greater, true)),
    ("|", 4, Operator::BitOr),
    ("^", 5, Operator::BitXor),
    ("&", 6, Operator::BitAnd),
    ("+", 8, Operator::Add),
    ("-", 8, Operator::Subtract),
    ("*", 9, Operator::Multiply),
    ("/", 9, Operator::Divide),
    ("%", 9, Operator::Remainder),
];

#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Constant(Datum),
    Text(Box<str>),
    Variable(usize),
    Remaining,
    Not(Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
    /// `name == 'text'`, which text formats ask of most frames.
    IsText(usize, Box<str>),
}

impl Expression {
    /// A number as it stands, or an expression in quotes.
    pub fn parse(node: &Node, names: Names) -> Result<Expression> {
        if let Some(number) = node.as_integer() {
            return Ok(Expression::Constant(Datum::Integer(number)));
        } else if let Ok(number) = node.number() {
            return Ok(Expression::Constant(Datum::Double(number)));
        }
        let text = node.text().map_err(|_| {
            node.expected("a number, or an expression in quotes such as \"_size - 2\"")
        })?;
        if text.len() > MAX_BYTES {
            return Err(node.error(format_args!(
                "an expression has at most {MAX_BYTES} bytes; name a part of it first"
            )));
        }
        let mut parser = Parser {
            rest: text.trim(),
            names,
        };
        match parser.choice() {
            Ok(expression) if parser.rest.is_empty() => Ok(expression),
            Ok(_) if parser.rest.starts_with('=') => Err(node.error("to compare, write `==`")),
            Ok(_) => Err(node.error(format_args!(
                "expected an operator such as + or ==, found {:?}",
                parser.rest
            ))),
            Err(problem) => Err(node.error(problem)),
        }
    }

    /// What cannot be worked out, such as a sum with a null, is null.
    #[inline(always)]
    pub fn evaluate(&self, variables: &mut Variables) -> Datum {
        match self {
            Expression::Constant(datum) => *datum,
            Expression::Variable(slot) => variables.slots[*slot],
            _ => self.compute(variables),
        }
    }

    /// The value of a constant or variable that is an integer. That is much cheaper than a copy of a [`Datum`].
    #[inline(always)]
    pub fn plain_integer(&self, variables: &Variables) -> Option<i128> {
        let datum = match self {
            Expression::Constant(datum) => datum,
            Expression::Variable(slot) => &variables.slots[*slot],
            _ => return None,
        };
        match datum {
            Datum::Integer(number) => Some(*number),
            _ => None,
        }
    }

    fn compute(&self, variables: &mut Variables) -> Datum {
        match self {
            Expression::Constant(_) | Expression::Variable(_) => self.evaluate(variables),
            Expression::Text(text) => variables.keep(text),
            Expression::Remaining => Datum::Integer(variables.remaining as i128),
            Expression::Not(inner) => Datum::Bool(!inner.evaluate(variables).is_true()),
            Expression::IsText(slot, text) => {
                Datum::Bool(variables.is_text(variables.slots[*slot], text))
            }
            Expression::Choice(parts) => {
                let holds = parts[0].evaluate(variables).is_true();
                parts[if holds { 1 } else { 2 }].evaluate(variables)
            }
            Expression::Binary(operator, sides) => match (operator, sides[0].evaluate(variables)) {
                (Operator::Or, left) if left.is_true() => left,
                (Operator::And, left) if !left.is_true() => left,
                (Operator::Or | Operator::And, _) => sides[1].evaluate(variables),
                (_, left) => {
                    let right = sides[1].evaluate(variables);
                    apply(*operator, left, right, variables).unwrap_or_default()
                }
            },
        }
    }
}

fn apply(
    operator: Operator,
    left: Datum,
    right: Datum,
    variables: &mut Variables,
) -> Option<Datum> {
    use Operator::*;
    if let Compare(wanted, is_wanted) = operator {
        let order = match (variables.scalar(left), variables.scalar(right)) {
            (Scalar::Text(a), Scalar::Text(b)) => Some(a.cmp(b)),
            (Scalar::Integer(a), Scalar::Integer(b)) => Some(a.cmp(&b)),
            (Scalar::Null, Scalar::Null) if wanted == Ordering::Equal => Some(Ordering::Equal),
            _ => left
                .real()
                .zip(right.real())
                .and_then(|(a, b)| a.partial_cmp(&b)),
        };
        let unlike = wanted == Ordering::Equal && !is_wanted;
        return Some(Datum::Bool(
            order.map_or(unlike, |order| (order == wanted) == is_wanted),
        ));
    }
    let are_whole = matches!(
        (left.number(), right.number()),
        (Number::Integer(_), Number::Integer(_))
    );
    match operator {
        Add if matches!(left, Datum::Text(..)) || matches!(right, Datum::Text(..)) => {
            variables.join(left, right)
        }
        Add | Subtract | Multiply | Divide | Remainder if !are_whole || operator == Divide => {
            let (a, b) = (left.real()?, right.real()?);
            let real = match operator {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Divide => a / b,
                _ => a % b,
            };
            real.is_finite().then_some(Datum::Double(real))
        }
        _ => {
            let (a, b) = (left.integer()?, right.integer()?);
            let shift = || u32::try_from(b).ok().filter(|bits| *bits < 127);
            Some(Datum::Integer(match operator {
                Add => a.checked_add(b)?,
                Subtract => a.checked_sub(b)?,
                Multiply => a.checked_mul(b)?,
                Remainder => a.checked_rem(b)?,
                Left => a.checked_mul(1 << shift()?)?,
                Right => a >> shift()?,
                BitOr => a | b,
                BitXor => a ^ b,
                _ => a & b,
            }))
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    names: Names<'a>,
}

type Parsed = std::result::Result<Expression, String>;

impl<'a> Parser<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest.starts_with(sign) && !self.take(sign.len()).is_empty()
    }

    fn expect(&mut self, sign: &str) -> std::result::Result<(), String> {
        if self.eat(sign) {
            Ok(())
        } else {
            Err(format!("a `{sign}` is missing"))
        }
    }

    fn choice(&mut self) -> Parsed {
        let condition = self.binary(1)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let chosen = self.choice()?;
        self.expect(":")?;
        Ok(Expression::Choice(Box::new([
            condition,
            chosen,
            self.choice()?,
        ])))
    }

    fn binary(&mut self, min_level: u8) -> Parsed {
        let mut left = self.operand()?;
        while let Some((sign, level, operator)) = OPERATORS
            .into_iter()
            .find(|(sign, ..)| self.rest.starts_with(sign))
            && level >= min_level
        {
            self.take(sign.len());
            left = match (left, sign, self.binary(level + 1)?) {
                (Expression::Variable(slot), "==", Expression::Text(text)) => {
                    Expression::IsText(slot, text)
                }
                (left, _, right) => Expression::Binary(operator, Box::new([left, right])),
            };
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        if self.eat("!") {
            return Ok(Expression::Not(Box::new(self.operand()?)));
        } else if self.eat("-") {
            let zero = Expression::Constant(Datum::Integer(0));
            return Ok(Expression::Binary(
                Operator::Subtract,
                Box::new([zero, self.operand()?]),
            ));
        } else if self.eat("(") {
            let inner = self.choice()?;
            return self.expect(")").map(|()| inner);
        } else if let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '\'' | '"')) {
            let size = self.rest[1..]
                .find(quote)
                .ok_or("a closing quote is missing")?;
            return Ok(Expression::Text(self.take(size + 2)[1..=size].into()));
        }
        let is_number = self.rest.starts_with(|c: char| c.is_ascii_digit());
        let is_decimal = is_number && !self.rest.to_ascii_lowercase().starts_with("0x");
        let belongs = |&(at, c): &(usize, char)| match c {
            '-' | '+' => is_decimal && self.rest[..at].ends_with(['e', 'E']),
            _ => c.is_alphanumeric() || c == '_' || (is_number && c == '.'),
        };
        let end = self.rest.char_indices().find(|found| !belongs(found));
        let word = self.take(end.map_or(self.rest.len(), |(at, _)| at));
        Ok(match word {
            "" => {
                return Err(format!(
                    "expected a name, a number or 'text', found {:?}",
                    self.rest
                ));
            }
            "null" => Expression::Constant(Datum::Null),
            "true" | "false" => Expression::Constant(Datum::Bool(word == "true")),
            _ if is_number => {
                let whole = parse_integer(word).map(Datum::Integer);
                Expression::Constant(
                    whole
                        .or(word.parse().ok().map(Datum::Double))
                        .ok_or(format!("{word} is no number"))?,
                )
            }
            _ => match (self.names)(word) {
                Err(_) if word == "remaining" => Expression::Remaining,
                slot => Expression::Variable(slot?),
            },
        })
    }
}

/// In decimal, or in hex after `0x`.
pub(crate) fn parse_integer(word: &str) -> Option<i128> {
    match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}
