//! The manual's pages, split into prose and code blocks.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::command::workspace;

pub struct Block {
    pub language: String,
    pub line: usize,
    pub text: String,
}

impl Block {
    /// A block is a whole file if its first line is a comment that holds only the file's name.
    pub fn file_name(&self) -> Option<&str> {
        let (comment, extension) = match self.language.as_str() {
            "toml" => ("# ", ".toml"),
            "js" => ("// ", ".js"),
            _ => return None,
        };
        let name = self.text.lines().next()?.strip_prefix(comment)?;
        (name.ends_with(extension) && !name.contains(' ')).then_some(name)
    }
}

pub struct Page {
    /// Its path within the checkout, or within a shipped copy of the manual.
    pub name: String,
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// All that is outside the blocks.
    pub prose: String,
}

impl Page {
    pub fn read(root: &Path, name: &str) -> Page {
        let mut page = Page {
            name: name.into(),
            path: root.join(name),
            blocks: Vec::new(),
            prose: String::new(),
        };
        let mut open: Option<Block> = None;
        for (line, text) in (1..).zip(read_to_string(&page.path).unwrap().lines()) {
            match (text.trim_start().strip_prefix("```"), &mut open) {
                (Some(language), None) => {
                    open = Some(Block {
                        language: language.into(),
                        line,
                        text: String::new(),
                    })
                }
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (None, Some(block)) => block.text += &format!("{text}\n"),
                (None, None) => page.prose += &format!("{text}\n"),
            }
        }
        assert!(open.is_none(), "{name} ends inside a block");
        page
    }

    pub fn blocks_in(&self, languages: &[&str]) -> impl Iterator<Item = &Block> {
        self.blocks
            .iter()
            .filter(|block| languages.contains(&block.language.as_str()))
    }

    /// The lines of shell blocks, without the output that they show, and all inline code.
    pub fn shell_lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .prose
            .split('`')
            .skip(1)
            .step_by(2)
            .map(|code| code.replace('\n', " "))
            .collect();
        for block in self.blocks_in(&["sh", "bash", "console"]) {
            let text = block.text.replace("\\\n", " ");
            let prompt = if text.starts_with("$ ") { "$ " } else { "" };
            lines.extend(
                text.lines()
                    .filter_map(|line| line.strip_prefix(prompt))
                    .map(String::from),
            );
        }
        lines
    }

    /// The targets of its relative links and images.
    pub fn links(&self) -> Vec<String> {
        let outside_code: String = self.prose.split('`').step_by(2).collect();
        outside_code
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
            .map(String::from)
            .collect()
    }

    /// Whether the file exists, and has the heading if the link names one.
    pub fn resolves(&self, link: &str) -> bool {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let has_anchor = |page: &Page| page.anchors().iter().any(|known| known == anchor);
        if file.is_empty() {
            return has_anchor(self);
        }
        let folder = self.path.parent().unwrap();
        folder.join(file).exists() && (anchor.is_empty() || has_anchor(&Page::read(folder, file)))
    }

    /// As GitHub derives them from the headings.
    fn anchors(&self) -> Vec<String> {
        let anchor = |title: &str| {
            let title = title
                .trim_start_matches('#')
                .trim()
                .to_lowercase()
                .replace(' ', "-");
            title
                .chars()
                .filter(|c| c.is_alphanumeric() || "-_".contains(*c))
                .collect()
        };
        self.prose
            .lines()
            .filter(|line| line.starts_with('#'))
            .map(anchor)
            .collect()
    }
}

/// The README and all pages under `docs`, in the checkout.
pub fn pages() -> Vec<Page> {
    pages_in(workspace())
}

/// The same under any folder, sorted by name.
pub fn pages_in(root: &Path) -> Vec<Page> {
    let mut names = vec!["README.md".to_owned()];
    let mut folders = vec!["docs".to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in root.join(&folder).read_dir().unwrap() {
            let name = format!("{folder}/{}", entry.unwrap().file_name().display());
            if root.join(&name).is_dir() {
                folders.push(name);
            } else if name.ends_with(".md") {
                names.push(name);
            }
        }
    }
    names.sort();
    names.iter().map(|name| Page::read(root, name)).collect()
}
