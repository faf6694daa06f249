//! A CSV look-up, read as spreadsheets really save it.

use std::fmt;

use csv::{ReaderBuilder, StringRecord, Trim};
use edge_codec::write_json_string;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// How many rows a title may push the header down.
const MAX_TITLE_ROWS: usize = 50;
const END: &str = "end of file";
const MAX_ROW_BYTES: usize = 16 << 10;
const MAX_TABLE_BYTES: usize = 1 << 30;

/// Where a device's id lies in the text. Its tags follow it.
#[derive(Clone, Copy)]
struct Row {
    start: u32,
    id_bytes: u16,
    tags_bytes: u16,
}

impl Row {
    fn parts(self, text: &[u8]) -> (&[u8], &[u8]) {
        text[self.start as usize..][..usize::from(self.id_bytes + self.tags_bytes)].split_at(self.id_bytes.into())
    }
}

pub struct Table {
    /// Each id, and its tags as a JSON object.
    text: Vec<u8>,
    rows: HashTable<Row>,
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} rows", self.rows.len())
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    // Text that is UTF-8 cannot fail to be read.
    reader.from_reader(text.as_bytes()).into_records().flatten()
}

/// A space before the opening quote makes the reader take the quotes for text.
fn cell(record: &StringRecord, column: usize) -> &str {
    let text = record.get(column).unwrap_or_default();
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).filter(|inner| !inner.contains('"')).unwrap_or(text)
}

/// Such as `8.61E+14`, whose digits are gone, or `1207.0`. Neither would ever match a device.
fn is_reformatted(id: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let exponent =
        id.split_once("E+").is_some_and(|(number, power)| digits(power) && digits(&number.replacen(['.', ','], "", 1)));
    exponent || id.split_once(['.', ',']).is_some_and(|(whole, zeros)| digits(whole) && matches!(zeros, "0" | "00"))
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    // A record's position lies before any empty lines that lead up to it.
    let offset = offset + bytes[offset..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    let ends = |end| bytes[..offset].iter().filter(|&&byte| byte == end).count();
    1 + ends(b'\n').max(ends(b'\r'))
}

impl Table {
    /// Tag names are the headers in lower case. An error starts with `line N`, where it has one.
    pub fn parse(bytes: &[u8], key: &str) -> Result<Table, String> {
        let not_text =
            |offset| format!("line {}: this is not UTF-8; save the file as \"CSV UTF-8\"", line_at(bytes, offset));
        let text =
            std::str::from_utf8(bytes).map_err(|error| not_text(error.valid_up_to()))?.trim_start_matches('\u{feff}');
        let line =
            |record: &StringRecord| line_at(text.as_bytes(), record.position().map_or(0, |at| at.byte() as usize));
        let key = key.trim().to_lowercase();
        let names = |record: &StringRecord| {
            (0..record.len()).map(|column| cell(record, column).to_lowercase()).collect::<Vec<_>>()
        };

        // The header is the row that names the key, under the separator that gives it the most columns.
        let candidates = SEPARATORS
            .into_iter()
            .flat_map(|separator| (0..MAX_TITLE_ROWS).zip(rows(text, separator)).map(move |row| (separator, row)));
        let width = |record: &StringRecord| record.iter().filter(|name| !name.is_empty()).count();
        let header = candidates
            .filter(|(_, (_, record))| names(record).contains(&key))
            .min_by_key(|(_, (_, record))| std::cmp::Reverse(width(record)));
        let Some((separator, (index, header))) = header else {
            let first = text.lines().zip(1..).find(|(line, _)| !line.trim().is_empty());
            let (found, number) = first.unwrap_or(("", 1));
            return Err(format!(
                "line {number}: no column is named {key:?} in {:?} or the rows below",
                found.chars().take(80).collect::<String>()
            ));
        };
        let mut columns: Vec<(String, usize)> =
            names(&header).into_iter().zip(0..).filter(|(name, _)| !name.is_empty()).collect();
        columns.sort();
        if let Some(twice) = columns.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("line {}: two columns are named {:?}", line(&header), twice[0].0));
        }
        let key_column = columns.extract_if(.., |(name, _)| *name == key).next().map_or(0, |(_, column)| column);

        // A quote that is left open swallows all later rows, and so also one that is put behind them.
        let last = rows(&format!("{text}\n{END}"), separator).last();
        if let Some(open) = last.filter(|record| record.get(0) != Some(END)) {
            return Err(format!("line {}: a quote is left open", line(&open)));
        }

        let mut table = Table { text: Vec::new(), rows: HashTable::new() };
        for record in rows(text, separator).skip(index + 1).filter(|record| !cell(record, key_column).is_empty()) {
            let added = match record.iter().skip(header.len()).find(|extra| !extra.is_empty()) {
                Some(extra) => Err(format!("{extra:?} has no column; is a separator in a cell without quotes?")),
                None if is_reformatted(cell(&record, key_column)) => Err(format!(
                    "a spreadsheet has made the id into {:?}; format that column as text",
                    cell(&record, key_column)
                )),
                None => table.add(
                    cell(&record, key_column),
                    columns.iter().map(|(name, column)| (&**name, cell(&record, *column))),
                ),
            };
            added.map_err(|problem| format!("line {}: {problem}", line(&record)))?;
        }
        table.text.shrink_to_fit();
        Ok(table)
    }

    fn add<'a>(&mut self, id: &str, tags: impl Iterator<Item = (&'a str, &'a str)>) -> Result<(), String> {
        let (start, text) = (self.text.len(), &mut self.text);
        text.extend_from_slice(id.as_bytes());
        text.push(b'{');
        for (index, (name, value)) in tags.enumerate() {
            text.extend_from_slice(if index > 0 { b"," } else { b"" });
            write_json_string(text, name);
            text.push(b':');
            write_json_string(text, value);
        }
        text.push(b'}');
        if text.len() - start > MAX_ROW_BYTES {
            return Err(format!("the row takes more than {MAX_ROW_BYTES} bytes"));
        } else if text.len() > MAX_TABLE_BYTES {
            return Err(format!("the tags take more than {MAX_TABLE_BYTES} bytes"));
        }
        let row =
            Row { start: start as u32, id_bytes: id.len() as u16, tags_bytes: (text.len() - start - id.len()) as u16 };
        let hash = xxh3_64(id.as_bytes());
        match self.rows.find(hash, |known| known.parts(text).0 == id.as_bytes()) {
            Some(known) if known.parts(text) == row.parts(text) => text.truncate(start),
            Some(_) => return Err(format!("{id:?} appears again, with different values")),
            None => _ = self.rows.insert_unique(hash, row, |row| xxh3_64(row.parts(text).0)),
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn get(&self, device: &str) -> Option<&str> {
        let row = self.rows.find(xxh3_64(device.as_bytes()), |row| row.parts(&self.text).0 == device.as_bytes())?;
        std::str::from_utf8(row.parts(&self.text).1).ok()
    }
}
