//! A look-up from a CSV file.

use std::fmt;

use edge_codec::{Sheet, write_json_string};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

const MAX_ROW_BYTES: usize = 16 << 10;
const MAX_TABLE_BYTES: usize = 1 << 30;

/// Where a device's id lies in the text. Its cells follow it: for each that is not empty, its tag's place among the
/// names and its length, in two bytes each, and then its value as JSON.
#[derive(Clone, Copy)]
struct Row {
    start: u32,
    id_bytes: u16,
    tags_bytes: u16,
}

impl Row {
    fn parts(self, text: &[u8]) -> (&[u8], &[u8]) {
        text[self.start as usize..][..usize::from(self.id_bytes + self.tags_bytes)]
            .split_at(self.id_bytes.into())
    }
}

pub struct Table {
    /// The tags' names as JSON, in order. They are kept once, so a table takes no more than a few times its file.
    names: Vec<Vec<u8>>,
    text: Vec<u8>,
    rows: HashTable<Row>,
    /// Ids such as `1,207` again, without the separators that a spreadsheet has put in.
    ungrouped: HashTable<Row>,
    warnings: Vec<String>,
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names && self.text == other.text
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} rows", self.rows.len())
    }
}

/// Such as `8.61E+14`, whose digits are gone, or `1207.0`. Neither would ever match a device.
fn is_reformatted(id: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let exponent = id.split_once("E+").is_some_and(|(number, power)| {
        digits(power) && digits(&number.replacen(['.', ','], "", 1))
    });
    exponent
        || id
            .split_once(['.', ','])
            .is_some_and(|(whole, zeros)| digits(whole) && matches!(zeros, "0" | "00"))
}

/// The digits of a number whose thousands are set apart, as in `1,207`, `1.207` or `1 207`.
fn ungrouped(id: &[u8]) -> Option<Vec<u8>> {
    let id = std::str::from_utf8(id).ok()?;
    let separator = id
        .chars()
        .find(|c| !c.is_ascii_digit())
        .filter(|c| ",.'’ \u{a0}\u{202f}".contains(*c))?;
    let fits = |(index, group): (usize, &str)| {
        let sizes = if index == 0 { 1..=3 } else { 3..=3 };
        sizes.contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    (!id.starts_with('0') && id.split(separator).enumerate().all(fits))
        .then(|| id.replace(separator, "").into())
}

impl Table {
    /// Tag names are the headers in lower case. An error starts with `line N`, where it has one.
    pub fn parse(bytes: &[u8], key: &str) -> Result<Table, String> {
        let (sheet, key) = (Sheet::parse(bytes, &[key])?, key.trim().to_lowercase());
        let mut columns = sheet.columns().to_vec();
        let key_column = columns
            .extract_if(.., |(name, _)| *name == key)
            .next()
            .map_or(0, |(_, column)| column);
        let mut table = Table {
            names: columns.iter().map(|(name, _)| json_string(name)).collect(),
            text: Vec::new(),
            rows: HashTable::new(),
            ungrouped: HashTable::new(),
            warnings: Vec::new(),
        };
        // With its quotes, a colon and a comma.
        let empty_row_bytes = table.names.iter().map(|name| name.len() + 4).sum::<usize>() + 1;
        let mut places = vec![None; sheet.width()];
        columns
            .iter()
            .enumerate()
            .for_each(|(place, (_, column))| places[*column] = Some(place));
        for row in sheet.rows().filter(|row| !row.cell(key_column).is_empty()) {
            if let Some(warning) = row.warning().filter(|_| table.warnings.is_empty()) {
                table.warnings.push(row.with_line(warning));
            }
            let id = row.cell(key_column);
            let cells = row
                .cells()?
                .zip(&places)
                .filter_map(|(cell, place)| Some(((*place)?, cell)));
            let added = if is_reformatted(id) {
                Err(format!(
                    "a spreadsheet has made the id into {id:?}; format that column as text"
                ))
            } else {
                table.add(
                    id,
                    cells.filter(|(_, value)| !value.is_empty()).collect(),
                    empty_row_bytes,
                )
            };
            added.map_err(|problem| row.with_line(problem))?;
        }
        table.text.shrink_to_fit();
        Ok(table)
    }

    /// What is allowed, but likely to be a mistake.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn add(
        &mut self,
        id: &str,
        mut cells: Vec<(usize, &str)>,
        empty_row_bytes: usize,
    ) -> Result<(), String> {
        let (start, text) = (self.text.len(), &mut self.text);
        text.extend_from_slice(id.as_bytes());
        cells.sort_unstable();
        let mut row_bytes = id.len() + empty_row_bytes;
        for (place, value) in cells {
            let value = json_string(value);
            row_bytes += value.len() - 2;
            text.extend(
                [place as u16, value.len() as u16]
                    .into_iter()
                    .flat_map(u16::to_le_bytes)
                    .chain(value),
            );
        }
        if row_bytes > MAX_ROW_BYTES {
            return Err(format!("the row takes more than {MAX_ROW_BYTES} bytes"));
        } else if text.len() > MAX_TABLE_BYTES {
            return Err(format!("the tags take more than {MAX_TABLE_BYTES} bytes"));
        }
        let row = Row {
            start: start as u32,
            id_bytes: id.len() as u16,
            tags_bytes: (text.len() - start - id.len()) as u16,
        };
        let hash = xxh3_64(id.as_bytes());
        match self
            .rows
            .find(hash, |known| known.parts(text).0 == id.as_bytes())
        {
            Some(known) if known.parts(text) == row.parts(text) => text.truncate(start),
            Some(_) => return Err(format!("{id:?} appears again, with different values")),
            None => {
                self.rows
                    .insert_unique(hash, row, |row| xxh3_64(row.parts(text).0));
                if let Some(digits) = ungrouped(id.as_bytes()) {
                    let hash_of =
                        |row: &Row| xxh3_64(&ungrouped(row.parts(text).0).unwrap_or_default());
                    self.ungrouped.insert_unique(xxh3_64(&digits), row, hash_of);
                }
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Appends the device's tags as a JSON object, if it has a row.
    pub(super) fn write(&self, device: &str, out: &mut Vec<u8>) {
        let (device, id) = (device.as_bytes(), |row: &Row| row.parts(&self.text).0);
        let hash = xxh3_64(device);
        let found = self.rows.find(hash, |row| id(row) == device);
        let found = found.or_else(|| {
            self.ungrouped
                .find(hash, |row| ungrouped(id(row)).as_deref() == Some(device))
        });
        let Some((_, mut cells)) = found.map(|row| row.parts(&self.text)) else {
            return;
        };
        out.push(b'{');
        for (place, name) in (0u16..).zip(&self.names) {
            out.extend_from_slice(if place > 0 { b"," } else { b"" });
            out.extend_from_slice(name);
            out.push(b':');
            let mut value = &b"\"\""[..];
            if let Some((length, rest)) = cells
                .strip_prefix(&place.to_le_bytes())
                .and_then(<[u8]>::split_first_chunk)
            {
                (value, cells) = rest.split_at(u16::from_le_bytes(*length).into());
            }
            out.extend_from_slice(value);
        }
        out.push(b'}');
    }
}

fn json_string(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write_json_string(&mut json, text);
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(csv: &str, device: &str) -> String {
        let mut out = Vec::new();
        Table::parse(csv.as_bytes(), "device")
            .unwrap()
            .write(device, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn an_id_with_thousands_separators_also_stands_for_its_digits() {
        for csv in [
            "device,site\n\"1,207\",a\n",
            "device;site\n1.207;a\n",
            "device;site\n1\u{a0}207;a\n",
        ] {
            assert_eq!(tags(csv, "1207"), r#"{"site":"a"}"#, "{csv}");
        }
        assert_eq!(
            tags("device;site\n1.207;a\n1207;b\n", "1207"),
            r#"{"site":"b"}"#
        );
        assert_eq!(tags("device;site\n1.207;a\n", "1.207"), r#"{"site":"a"}"#);
        assert_eq!(tags("device;site\n1.20;a\n", "120"), "");
    }

    #[test]
    fn a_decimal_comma_stays_in_its_cell_or_is_named() {
        assert_eq!(
            tags("device;offset;note\n7;21,5\n", "7"),
            r#"{"note":"","offset":"21,5"}"#
        );
        let refused = Table::parse(b"device,offset\n7,21,5\n", "device").unwrap_err();
        assert!(
            refused.starts_with("line 2") && refused.contains("a number without quotes"),
            "{refused}"
        );
        let doubtful = Table::parse(b"device,site,note\n1,207,north,\n", "device").unwrap();
        assert!(doubtful.warnings()[0].starts_with("line 2"));
    }
}
