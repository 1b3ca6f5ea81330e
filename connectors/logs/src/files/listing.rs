//! Which files are in scope. One is, if it fits a pattern once its links are resolved.

use super::disk::{Disk, Stat, Trouble};
use crate::backend::Work;
use gaterook_config::Invalid;
use gaterook_core::Fault;
use regex::Regex;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const MAX_FILES: usize = 10_000;
/// What logrotate and its like add to a name.
const ROTATION: &str = r"(?:[._-]\d[\d._T-]*)?(?:\.(?:gz|xz|bz2|zst|lz4|zip))?";
/// What Logback and its like put before the extension. `worker-1.log` is another program's log, and is not taken.
const DATING: &str = r"(?:\.\d{1,3}|[._-]\d{4}-?\d\d-?\d\d[\d._T-]*)?";

pub struct Glob {
    /// The directory before any `*`. The operator named it, so it may be a link.
    root: PathBuf,
    parts: Vec<Regex>,
    pattern: PathBuf,
}

pub struct Listed {
    pub name: Arc<str>,
    pub real: PathBuf,
    pub stat: Stat,
}

fn expression(pattern: &str) -> String {
    regex::escape(pattern).replace(r"\*", "[^/]*")
}

/// For a file's name, and those of its rotated copies.
fn with_copies(pattern: &str) -> String {
    let dot = pattern.rfind('.').filter(|dot| *dot > 0 && !pattern[*dot..].contains('/')).unwrap_or(pattern.len());
    format!("{}{DATING}{}{ROTATION}", expression(&pattern[..dot]), expression(&pattern[dot..]))
}

impl Glob {
    pub fn new(pattern: &Path) -> Result<Self, Invalid> {
        let text = pattern.to_string_lossy();
        if !pattern.has_root() || pattern.file_name().is_none() || text.contains("**") {
            return Err(Invalid::new(
                "a log's path is a whole one, and a * stands for part of one name; there is no **",
            ));
        }
        let is_fixed = |part: &Component<'_>| !part.as_os_str().as_encoded_bytes().contains(&b'*');
        let root = PathBuf::from_iter(pattern.parent().unwrap_or(pattern).components().take_while(is_fixed));
        let mut parts =
            Vec::from_iter(pattern.iter().skip(root.iter().count()).map(|it| expression(&it.to_string_lossy())));
        parts
            .last_mut()
            .into_iter()
            .for_each(|name| *name = with_copies(&pattern.file_name().unwrap_or_default().to_string_lossy()));
        let parts = parts.iter().map(|part| Regex::new(&format!("^{part}$"))).collect::<Result<_, _>>();
        Ok(Self { root, parts: parts.map_err(|_| Invalid::new("a log's path is too long"))?, pattern: pattern.into() })
    }

    fn holds(&self, real_root: &Path, real: &Path) -> bool {
        let Ok(rest) = real.strip_prefix(real_root) else { return false };
        rest.iter().count() == self.parts.len()
            && rest.iter().zip(&self.parts).all(|(name, part)| part.is_match(&name.to_string_lossy()))
    }

    fn expand(&self, disk: &dyn Disk, work: &mut Work) -> Result<Vec<PathBuf>, Fault> {
        let mut paths = vec![self.root.clone()];
        for part in &self.parts {
            for directory in std::mem::take(&mut paths) {
                work.budget.check()?;
                match disk.names_in(&directory, work) {
                    Ok(names) => {
                        // As in a shell, a * passes over hidden files, and so over `..`.
                        let is_meant = |name: &String| {
                            part.is_match(name) && (!name.starts_with('.') || part.as_str().starts_with(r"^\."))
                        };
                        paths.extend(names.into_iter().filter(is_meant).map(|name| directory.join(name)));
                    }
                    Err(Trouble::Missing) => {}
                    Err(trouble) => trouble.note(directory.display(), work)?,
                }
                if paths.len() > MAX_FILES {
                    return Err(Fault::Rejected(format!("over {MAX_FILES} files fit {}", self.pattern.display())));
                }
            }
        }
        if paths.is_empty() {
            Trouble::File("no file fits it".into()).note(self.pattern.display(), work)?;
        }
        Ok(paths)
    }
}

/// The newest first, and each once, however many names it has.
pub fn list(disk: &dyn Disk, globs: &[Glob], work: &mut Work) -> Result<Vec<Listed>, Fault> {
    disk.connect(work)?;
    let (mut roots, mut paths, mut files) = (Vec::new(), Vec::new(), BTreeMap::new());
    for glob in globs {
        match disk.resolve(&glob.root, work) {
            Ok((real, _)) => {
                roots.push((glob, real));
                paths.extend(glob.expand(disk, work)?);
            }
            Err(trouble) => trouble.note(glob.root.display(), work)?,
        }
    }
    paths.sort();
    for path in paths {
        work.budget.check()?;
        let file = disk.resolve(&path, work).and_then(|(real, stat)| {
            let extension = real.extension().unwrap_or_default().to_string_lossy();
            Err(Trouble::File(if !roots.iter().any(|(glob, root)| glob.holds(root, &real)) {
                "it is a link that leads out of scope".into()
            } else if stat.is_directory {
                "it is a directory; a pattern that ends in /* takes the files in it".into()
            } else if !stat.is_file {
                "it is not a plain file".into()
            } else if ["xz", "bz2", "zst", "lz4", "zip"].contains(&&*extension) {
                "only gzip is unpacked".into()
            } else {
                return Ok(Listed { name: path.to_string_lossy().into(), real, stat });
            }))
        });
        match file {
            Ok(file) => drop(files.entry(file.real.clone()).or_insert(file)),
            Err(trouble) => trouble.note(path.display(), work)?,
        }
    }
    let mut files = Vec::from_iter(files.into_values());
    files.sort_by_key(|file| Reverse(file.stat.modified));
    Ok(files)
}

/// Matches the paths that an agent means by a `source`.
pub fn named(source: &str) -> Result<Regex, Fault> {
    Regex::new(&format!("(?:^|/){}$", with_copies(source))).map_err(|_| Fault::Invalid("`source` is too long".into()))
}
