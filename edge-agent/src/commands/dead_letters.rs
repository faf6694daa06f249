//! `dead-letters list`. It reads the files itself, so it works whether the agent runs or not.

use std::io::{BufWriter, Write};

use anyhow::Result;
use edge_codec::JsonWriter;
use edge_state::{Folder, read_letters};

use crate::cli::ConfigArgs;
use crate::log::printable;

pub fn list(args: &ConfigArgs, json: bool) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout());
    for letter in read_letters(&Folder::unlocked(&args.data_dir()?))? {
        let (time, reason, hex) =
            (JsonWriter::time_text(letter.arrival_ns), letter.fault.label(), hex::encode(&letter.bytes));
        let (source, partition) = (letter.source, letter.partition);
        if json {
            let object = serde_json::json!({ "time": time, "source": source, "partition": partition, "reason": reason, "hex": hex });
            writeln!(out, "{object}")?;
        } else {
            writeln!(out, "{time} {} {} {reason} {hex}", printable(&source), printable(&partition))?;
        }
    }
    Ok(out.flush()?)
}
