//! Errors that name the file, line and key of a mistake, and quote nothing that may be a secret.

use std::fmt::Display;
use std::sync::Arc;

use crate::printable::describe_invisible;

const MAX_WARNINGS: usize = 10;

/// A mistake in a config or format file, worded for the person who wrote the file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DocumentError(String);

impl DocumentError {
    pub fn new(file: impl Display, problem: impl Display) -> Self {
        DocumentError(format!("{file}: {problem}"))
    }
}

pub(crate) type Result<T> = std::result::Result<T, DocumentError>;

/// Where a value was written.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    File {
        name: Arc<str>,
        text: Arc<str>,
        at: usize,
    },
    Override {
        typed: Arc<str>,
    },
    /// Text from the environment, for a reference that stands at `place`.
    Variable {
        name: Arc<str>,
        value: Arc<str>,
        place: Arc<Origin>,
    },
}

impl Origin {
    pub fn error(&self, key: &str, problem: impl Display) -> DocumentError {
        if let Origin::Variable { name, value, place } = self {
            // Any variable may hold a secret. A short value is too like other words to be looked for without quotes.
            let stand_in = format!("${name}");
            let problem = problem
                .to_string()
                .replace(&format!("{value:?}"), &stand_in);
            return match value.len() {
                ..4 => place.error(key, problem),
                _ => place.error(key, problem.replace(&**value, &stand_in)),
            };
        }
        let Origin::File { name, text, at } = self else {
            return DocumentError(format!("--set {key}: {problem}"));
        };
        let index = text
            .as_bytes()
            .iter()
            .take(*at)
            .filter(|&&byte| byte == b'\n')
            .count();
        let mut message = format!("{name}:{}: ", index + 1);
        if !key.is_empty() {
            message += &format!("{}: ", printable(key));
        }
        message += &problem.to_string();
        let line = text
            .trim_start_matches('\u{feff}')
            .lines()
            .nth(index)
            .unwrap_or("");
        message.extend(describe_invisible(line).map(|invisible| format!("; {invisible}")));
        let line = line.trim();
        // A syntax error has no key, so the table's heading stands in for it.
        let heading = text
            .lines()
            .take(index)
            .filter(|line| line.trim_start().starts_with('['))
            .last();
        let context = if key.is_empty() {
            heading.unwrap_or("")
        } else {
            key
        };
        if !line.is_empty() && !may_be_secret(context) && !may_be_secret(line) {
            message += &format!("\n{:>5} | {}", index + 1, printable(line));
        }
        DocumentError(message)
    }
}

fn printable(text: &str) -> String {
    text.chars()
        .take(200)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}

/// Errors reach logs, and people do put passwords where none is expected.
pub(super) fn may_be_secret(text: &str) -> bool {
    let text = text.to_lowercase().replace("compass", "");
    ["pass", "secret", "token", "header", "authorization", "@"].iter().any(|word| text.contains(word))
        // A URL's path or query may hold a key.
        || ((text.contains("://") || text.contains("url")) && text.replace("://", "").contains(['/', '?']))
}

/// A warning for each line of a file that holds an invisible character outside a comment.
pub fn invisible_characters(file: &str, text: &str) -> Vec<DocumentError> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let warning = |(number, line)| {
        Some(DocumentError::new(
            format_args!("{file}:{number}"),
            describe_invisible(line)?,
        ))
    };
    lines.filter_map(warning).take(MAX_WARNINGS).collect()
}

pub(crate) fn suggest(typed: &str, known: &[&str]) -> String {
    let likeness = |word: &&str| strsim::jaro_winkler(&typed.to_lowercase(), &word.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(best) if likeness(best) > 0.8 || known.len() > 30 => format!("did you mean `{best}`?"),
        _ => format!("expected one of: {}", known.join(", ")),
    }
}
