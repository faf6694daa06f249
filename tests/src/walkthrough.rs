//! Follows a page of the manual as a reader would, in one shell and an empty folder.
//!
//! - A block that begins with its file's name is saved, and so is what a `$ cat FILE` shows.
//! - Every command of an `sh` block must succeed.
//! - A command of a `console` block must print each line that is shown under it, where `…` stands for any text. It is run
//!   again until it does, since a reader is slower than the servers and a test is not.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::command::{Process, binary, tool, workspace};
use crate::manual::{Block, Page};
use crate::ports::{address, free_port};
use crate::wait::{TIMEOUT, holds_within};

pub struct Walkthrough {
    page: Page,
    shell: Process,
    scripts: usize,
    folder: TempDir,
}

impl Walkthrough {
    pub fn of(page: &str) -> Walkthrough {
        let folder = TempDir::new().unwrap();
        let [programs, work] = ["bin", "work"].map(|name| folder.path().join(name));
        fs::create_dir(&programs).unwrap();
        fs::create_dir(&work).unwrap();
        let agent = binary().canonicalize().unwrap();
        symlink(agent, programs.join("edge-agent")).unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let libraries = std::env::vars().filter(|(name, _)| name == "LD_LIBRARY_PATH");
        let shell = Process::spawn(
            Command::new(tool("bash"))
                .args(["-e", "-o", "pipefail"])
                .current_dir(work)
                .env_clear()
                .env("PATH", path)
                .envs(libraries)
                .stdin(Stdio::piped())
                .process_group(0),
        );
        Walkthrough {
            page: Page::read(workspace(), page),
            shell,
            scripts: 0,
            folder,
        }
    }

    /// A file of the reader's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join("work").join(name)
    }

    /// Changes a text that the page's blocks must have.
    #[track_caller]
    pub fn replace(&mut self, shown: &str, typed: &str) {
        let blocks = &mut self.page.blocks;
        let is_shown = blocks.iter().any(|block| block.text.contains(shown));
        assert!(is_shown, "{} lacks {shown:?}", self.page.name);
        for block in blocks {
            block.text = block.text.replace(shown, typed);
        }
    }

    /// Puts a free port in place of this one on loopback, and returns it.
    #[track_caller]
    pub fn move_port(&mut self, shown: u16) -> u16 {
        let port = free_port();
        self.replace(&address(shown), &address(port));
        port
    }

    /// Leaves out the commands that begin like this, of which the page must have one.
    #[track_caller]
    pub fn skip(&mut self, start: &str) {
        self.replace(start, &format!("# {start}"));
    }

    /// Saves the whole files that a page shows.
    pub fn save_files_of(&self, page: &Page) {
        page.blocks.iter().for_each(|block| self.save(block));
    }

    /// Goes through the blocks in these languages, and returns how many outputs it has compared. What the page has started
    /// runs on until this is dropped.
    pub fn run(&mut self, languages: &[&str]) -> usize {
        let mut compared = 0;
        for block in std::mem::take(&mut self.page.blocks) {
            let place = format!("{}:{}", self.page.name, block.line);
            self.save(&block);
            match block.language.as_str() {
                language if !languages.contains(&language) => {}
                "console" => {
                    for (command, shown) in session(&block.text) {
                        compared += self.follow(&place, &command, &shown);
                    }
                }
                _ => drop(self.execute(&place, &block.text)),
            }
        }
        compared
    }

    fn save(&self, block: &Block) {
        if let Some(name) = block.file_name() {
            fs::write(self.path(name), &block.text).unwrap();
        }
    }

    /// Returns 1 if it has compared an output.
    fn follow(&mut self, place: &str, command: &str, shown: &[&str]) -> usize {
        if command.starts_with('#') {
            return 0;
        }
        if let Some(name) = command.strip_prefix("cat ") {
            fs::write(self.path(name), shown.join("\n") + "\n").unwrap();
            return 0;
        }
        let should_fail = shown.iter().any(|line| line.starts_with("error: "));
        let ending = if should_fail { "(failed)" } else { "(done)" };
        let script = format!("if {command}\nthen echo '(done)'; else echo '(failed)'; fi");
        let mut printed = String::new();
        let agrees = holds_within(TIMEOUT, || {
            printed = self.execute(place, &script);
            let is_printed = |pattern: &&str| printed.lines().any(|line| fits(line, pattern));
            shown.iter().chain([&ending]).all(is_printed)
        });
        let shown = shown.join("\n");
        assert!(
            agrees,
            "{place}: {command}\nshows:\n{shown}\nbut prints:\n{printed}"
        );
        1
    }

    /// Returns all that the script has printed. The shell ends at the first command that fails.
    fn execute(&mut self, place: &str, script: &str) -> String {
        self.scripts += 1;
        let stem = self.folder.path().join(self.scripts.to_string());
        let [file, output, done] = ["sh", "out", "done"].map(|end| stem.with_extension(end));
        fs::write(&file, script).unwrap();
        File::create(&output).unwrap();
        let input = self.shell.0.stdin.as_mut().unwrap();
        writeln!(
            input,
            "source {file:?} </dev/null &>>{output:?}; : >{done:?}"
        )
        .unwrap();
        holds_within(TIMEOUT, || done.exists() || !self.shell.is_running());
        let printed = fs::read_to_string(output).unwrap();
        assert!(done.exists(), "{place} fails:\n{script}\n{printed}");
        printed
    }
}

impl Drop for Walkthrough {
    fn drop(&mut self) {
        // The group holds the shell, and what the page has left in the background.
        let _ = kill_process_group(Pid::from_child(&self.shell.0), Signal::KILL);
    }
}

/// Each command of a `console` block, with the lines that are shown under it.
fn session(text: &str) -> Vec<(String, Vec<&str>)> {
    let mut commands: Vec<(String, Vec<&str>)> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        if let Some(command) = line.strip_prefix("$ ") {
            commands.push((command.into(), Vec::new()));
            continue;
        }
        let (command, shown) = commands.last_mut().expect("a prompt on the first line");
        if command.ends_with(['\\', '|']) {
            *command += &format!("\n{line}");
        } else {
            shown.push(line);
        }
    }
    commands
}

/// Columns move with their content, so any run of spaces counts as one.
fn fits(line: &str, pattern: &str) -> bool {
    let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let (line, pattern) = (squeeze(line), squeeze(pattern));
    let parts: Vec<_> = pattern.split('…').collect();
    let [first, middle @ .., last] = &parts[..] else {
        return line == pattern;
    };
    let rest = line.strip_prefix(first).and_then(|rest| {
        middle
            .iter()
            .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_shown_line_fits_only_where_all_but_its_gaps_agree() {
        assert!(fits("plant   tcp 24.0  900", "plant tcp … 900"));
        assert!(!fits("plant tcp 24.0 1900", "plant tcp … 900"));
        assert!(!fits("a c b", "a…b…c…"));
        assert!(!fits("1200", "120"));
    }
}
