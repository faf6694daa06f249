//! A CSV file, read as spreadsheets really save it.

use std::fmt::Display;

use csv::{ReaderBuilder, StringRecord, Trim};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// How many rows a title may push the header down.
const MAX_TITLE_ROWS: usize = 50;
const END: &str = "end of file";

/// Its errors start with `line N`.
pub struct Sheet<'a> {
    text: &'a str,
    separator: u8,
    /// How many rows lie above the data.
    header_rows: usize,
    width: usize,
    columns: Vec<(String, usize)>,
}

pub struct SheetRow<'a> {
    sheet: &'a Sheet<'a>,
    record: StringRecord,
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All);
    // Text that is UTF-8 cannot fail to be read.
    reader.from_reader(text.as_bytes()).into_records().flatten()
}

/// A space before the opening quote makes the reader take the quotes for text.
fn unquoted(text: &str) -> &str {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .filter(|inner| !inner.contains('"'))
        .unwrap_or(text)
}

fn start_of(text: &str, record: &StringRecord) -> usize {
    // A record's position lies before any empty lines that lead up to it.
    let offset = record.position().map_or(0, |at| at.byte() as usize);
    let rest = text.get(offset..).unwrap_or_default();
    text.len() - rest.trim_start_matches(['\r', '\n']).len()
}

/// Counts from 1, whichever way lines end.
pub(crate) fn line_at(bytes: &[u8], offset: usize) -> usize {
    let ends = |end| {
        bytes
            .iter()
            .take(offset)
            .filter(|&&byte| byte == end)
            .count()
    };
    1 + ends(b'\n').max(ends(b'\r'))
}

impl<'a> Sheet<'a> {
    /// The header is the row that names all the `required` columns, under the separator that gives it the most.
    pub fn parse(bytes: &'a [u8], required: &[&str]) -> Result<Sheet<'a>, String> {
        let text = std::str::from_utf8(bytes).map_err(|error| {
            let line = line_at(bytes, error.valid_up_to());
            format!("line {line}: this is not UTF-8; save the file as \"CSV UTF-8\"")
        })?;
        let text = text.trim_start_matches('\u{feff}');
        let line = |record: &StringRecord| line_at(text.as_bytes(), start_of(text, record));
        let names = |record: &StringRecord| {
            Vec::from_iter(record.iter().map(|name| unquoted(name).to_lowercase()))
        };
        let required = Vec::from_iter(required.iter().map(|name| name.trim().to_lowercase()));
        let found_in = |record: &StringRecord| {
            let names = names(record);
            required.iter().filter(|name| names.contains(name)).count()
        };
        let width = |record: &StringRecord| record.iter().filter(|name| !name.is_empty()).count();
        let candidates = SEPARATORS.into_iter().flat_map(|separator| {
            (0..MAX_TITLE_ROWS)
                .zip(records(text, separator))
                .map(move |row| (separator, row))
        });
        let header = candidates
            .filter(|(_, (_, record))| found_in(record) > 0)
            .min_by_key(|(_, (_, record))| std::cmp::Reverse((found_in(record), width(record))));
        let Some((separator, (index, header))) = header else {
            let first = text
                .lines()
                .zip(1..)
                .find(|(line, _)| !line.trim().is_empty());
            let (found, number) = first.unwrap_or(("", 1));
            return Err(format!(
                "line {number}: no column is named {:?} in {:?} or the rows below; the header needs {required:?}",
                required.first().map_or("", String::as_str),
                found.chars().take(80).collect::<String>()
            ));
        };
        if let Some(missing) = required.iter().find(|name| !names(&header).contains(name)) {
            return Err(format!(
                "line {}: no column is named {missing:?}; the header needs {required:?}",
                line(&header)
            ));
        }
        let mut columns: Vec<(String, usize)> = names(&header)
            .into_iter()
            .zip(0..)
            .filter(|(name, _)| !name.is_empty())
            .collect();
        columns.sort();
        if let Some(twice) = columns.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!(
                "line {}: two columns are named {:?}",
                line(&header),
                twice[0].0
            ));
        }
        // A quote that is left open swallows all later rows, and so also one that is put behind them.
        let last = records(&format!("{text}\n{END}"), separator).last();
        if let Some(open) = last.filter(|record| record.get(0) != Some(END)) {
            return Err(format!("line {}: a quote is left open", line(&open)));
        }
        Ok(Sheet {
            text,
            separator,
            header_rows: index + 1,
            width: header.len(),
            columns,
        })
    }

    /// The names in lower case and in order, each with its place in a row.
    pub fn columns(&self) -> &[(String, usize)] {
        &self.columns
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn text(&self) -> &str {
        self.text
    }

    /// Whether it comes from a spreadsheet that writes a half as 0,5.
    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.separator == b';'
    }

    pub fn rows(&self) -> impl Iterator<Item = SheetRow<'_>> {
        records(self.text, self.separator)
            .skip(self.header_rows)
            .map(|record| SheetRow {
                sheet: self,
                record,
            })
    }
}

impl SheetRow<'_> {
    pub fn cell(&self, column: usize) -> &str {
        unquoted(self.record.get(column).unwrap_or_default())
    }

    /// Fails if one has no column.
    pub fn cells(&self) -> Result<impl Iterator<Item = &str>, String> {
        match self
            .record
            .iter()
            .skip(self.sheet.width)
            .find(|extra| !extra.is_empty())
        {
            Some(extra) => Err(self.with_line(format_args!(
                "{extra:?} has no column; is a separator in a cell or a number without quotes?"
            ))),
            None => Ok(self.record.iter().map(unquoted)),
        }
    }

    /// Set if a comma within a number may have been taken for a separator.
    pub fn warning(&self) -> Option<&'static str> {
        let is_number = |cell: &str| {
            !cell.is_empty()
                && cell
                    .trim_start_matches('-')
                    .bytes()
                    .all(|byte| byte.is_ascii_digit())
        };
        let mut pairs = self.record.iter().zip(self.record.iter().skip(1));
        (self.sheet.separator == b','
            && self.record.len() > self.sheet.width
            && pairs.any(|(left, right)| is_number(left) && is_number(right)))
        .then_some("the row has more cells than the header; is a comma in a number without quotes?")
    }

    pub(crate) fn start(&self) -> usize {
        start_of(self.sheet.text, &self.record)
    }

    /// The problem with this row's line before it.
    pub fn with_line(&self, problem: impl Display) -> String {
        format!(
            "line {}: {problem}",
            line_at(self.sheet.text.as_bytes(), self.start())
        )
    }
}
