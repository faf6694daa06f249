//! Lets go of code that has run once, such as the config's parser and the recovery of the data folder.
//!
//! The kernel maps 64 KiB or more around each instruction that runs, so a start leaves most of the binary counted
//! against the process. Released pages stay in the page cache, where they are the first to make room for others.
//! `docs/performance.md` has the measured gain.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

/// Sources and upstreams take about this long to start.
const SETTLING: Duration = Duration::from_millis(250);

static MAPPINGS: OnceLock<Vec<Range<usize>>> = OnceLock::new();

/// Call before any thread is started. Later, a name look-up may map files whose addresses are then used again.
pub fn find() {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    let _ = MAPPINGS.set(unchanged_code(&smaps));
}

pub fn release_soon() {
    tokio::spawn(async {
        tokio::time::sleep(SETTLING).await;
        release();
    });
}

/// Whatever is still in use is mapped again when it is next touched.
pub fn release() {
    for mapping in MAPPINGS.get().into_iter().flatten() {
        // SAFETY: the mapping was made when the program was loaded, so it is never removed. It cannot be written and
        // has no page of its own, so its file gives the same bytes again.
        unsafe { libc::madvise(mapping.start as _, mapping.len(), libc::MADV_DONTNEED) };
    }
}

/// The code and constants of the binary and its libraries, unless a loader, packer or debugger has changed them.
fn unchanged_code(smaps: &str) -> Vec<Range<usize>> {
    let (mut found, mut candidate) = (Vec::new(), None);
    for line in smaps.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            // Where constants have a mapping of their own, it is the file's first.
            [addresses, "r-xp", _, _, inode, ..]
            | [addresses, "r--p", "00000000", _, inode, ..] => {
                candidate = address_range(addresses).filter(|_| inode != "0");
            }
            ["Anonymous:" | "Swap:", size, _] if size != "0" => candidate = None,
            // A mapping's last line.
            ["VmFlags:", ..] => found.extend(candidate.take()),
            _ => {}
        }
    }
    found
}

fn address_range(text: &str) -> Option<Range<usize>> {
    let (start, end) = text.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mappings_that_their_file_gives_again_are_released() {
        let mappings = [
            ("1000-2000 r--p 00000000 fe:00 7 /bin/agent", 0, 0),
            ("2000-3000 r-xp 00001000 fe:00 7 /bin/agent", 0, 0),
            ("3000-4000 r--p 00002000 fe:00 7 /bin/agent", 0, 0),
            ("4000-5000 rw-p 00003000 fe:00 7 /bin/agent", 0, 0),
            ("5000-6000 r-xp 00001000 fe:00 8 /lib/patched.so", 4, 0),
            ("6000-7000 r-xp 00001000 fe:00 9 /lib/swapped.so", 0, 4),
            ("7000-8000 r-xp 00000000 00:00 0 [vdso]", 0, 0),
        ];
        let smaps = String::from_iter(mappings.map(|(head, own, swapped)| {
            format!("{head}\nAnonymous: {own} kB\nSwap: {swapped} kB\nVmFlags: rd\n")
        }));
        assert_eq!(unchanged_code(&smaps), [0x1000..0x2000, 0x2000..0x3000]);
    }
}
