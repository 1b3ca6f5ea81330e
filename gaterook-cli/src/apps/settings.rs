//! An app's settings file. An edit leaves every other entry, comment and line as it was.

use super::{App, Launch};
use crate::failed;
use gaterook_api::{Failure, FailureKind};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use toml_edit::{Array, Document, DocumentMut, Item};

const MAX_BYTES: u64 = 64 << 20;
const BOM: &str = "\u{feff}";
/// JSON, with the comments and trailing commas that editors allow.
const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct Settings {
    pub app: App,
    pub path: PathBuf,
    /// Empty if there is no file.
    pub text: String,
}

impl Settings {
    pub fn read(app: App, path: &Path) -> Result<Self, Failure> {
        let mut settings = Self { app, path: path.into(), text: String::new() };
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut settings.text)) {
            Ok(length) if length as u64 > MAX_BYTES => Err(settings.refuse("it is over 64 MiB")),
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(settings.refuse(cause)),
            _ => Ok(settings),
        }
    }

    pub fn empty(app: App) -> Self {
        Self { app, path: PathBuf::new(), text: String::new() }
    }

    /// Those of the file itself, and then those of each project that it lists.
    pub fn servers(&self) -> Result<Vec<(String, Value)>, Failure> {
        let whole = self.whole()?;
        let places = [&whole].into_iter().chain(whole["projects"].as_object().into_iter().flat_map(|all| all.values()));
        Ok(places.filter_map(|place| place[self.app.table()].as_object().cloned()).flatten().collect())
    }

    /// Without those of its projects.
    pub fn own_servers(&self) -> Result<Vec<(String, Value)>, Failure> {
        Ok(self.whole()?[self.app.table()].as_object().cloned().into_iter().flatten().collect())
    }

    /// The servers in a piece of any app's settings, as people copy it: whole, the table alone, or with no braces around it.
    pub fn snippet(text: &str) -> Result<Vec<(String, Value)>, Failure> {
        let text = text.trim_start_matches(BOM).trim();
        let text = text
            .strip_prefix("```")
            .and_then(|rest| rest.split_once('\n'))
            .map_or(text, |(_, rest)| rest.trim_end_matches('`').trim());
        let (app, text) = match text.chars().next() {
            Some('"') => (App::Cursor, format!("{{{text}\n}}")),
            Some('{' | '/') => (App::Cursor, text.into()),
            _ => (App::Codex, text.into()),
        };
        let whole = Self { app, path: "the snippet".into(), text }.whole()?;
        let whole = whole.get("mcp").filter(|inner| inner.get("servers").is_some()).unwrap_or(&whole);
        let table =
            <App as clap::ValueEnum>::value_variants().iter().find_map(|app| whole.get(app.table())).unwrap_or(whole);
        match table.as_object().filter(|all| !all.is_empty() && all.values().all(Value::is_object)) {
            Some(all) => Ok(all.clone().into_iter().collect()),
            None => Err(FailureKind::Invalid
                .because(r#"the snippet has no named server, as in {"mcpServers": {"NAME": {"command": …}}}"#)),
        }
    }

    pub fn projects(&self) -> Result<Vec<PathBuf>, Failure> {
        Ok(self.whole()?["projects"].as_object().into_iter().flat_map(|all| all.keys()).map(PathBuf::from).collect())
    }

    /// A file with nothing but how this server is started.
    pub fn entry_alone(&self, name: &str) -> Result<String, Failure> {
        let launch = self.server(name)?.and_then(|entry| serde_json::from_value(entry).ok());
        launch.map_or(Ok(String::new()), |launch| Self::empty(self.app).with(name, Some(&launch)))
    }

    /// Those that [`Self::write`] has left beside a file.
    pub fn backups(file: &Path) -> Vec<PathBuf> {
        let (start, beside) =
            (format!("{}.", file.display()), file.with_file_name("").read_dir().into_iter().flatten().flatten());
        let is_one =
            |path: &PathBuf| path.to_string_lossy().strip_prefix(&start).is_some_and(|rest| rest.ends_with(".bak"));
        beside.map(|entry| entry.path()).filter(is_one).collect()
    }

    pub fn server(&self, name: &str) -> Result<Option<Value>, Failure> {
        Ok(self.whole()?[self.app.table()].get(name).cloned())
    }

    /// The text with this server set or, for None, taken out. Keys that the person added to its entry stay.
    pub fn with(&self, name: &str, launch: Option<&Launch>) -> Result<String, Failure> {
        let (body, present) = (self.text.trim_start_matches(BOM), self.server(name)?);
        let mut wanted = launch.map(|launch| launch.entry(self.app.names_the_transport()));
        wanted
            .iter_mut()
            .for_each(|keys| keys.retain(|key, value| present.as_ref().is_none_or(|it| it[key] != *value)));
        if wanted.as_ref().map_or(present.is_none(), |keys| keys.is_empty()) {
            return Ok(self.text.clone());
        }
        let edited = if self.app == App::Codex {
            self.edit_toml(body, name, wanted)?
        } else {
            self.edit_json(body, name, wanted)?
        };
        Ok(format!("{}{edited}", &self.text[..self.text.len() - body.len()]))
    }

    fn edit_json(
        &self,
        body: &str,
        name: &str,
        keys: Option<serde_json::Map<String, Value>>,
    ) -> Result<String, Failure> {
        let root = CstRootNode::parse(body, &JSONC).map_err(|cause| self.refuse(cause))?;
        let top = root.object_value_or_create().ok_or_else(|| self.refuse("it is not a JSON object"))?;
        let within = |outer: &CstObject, key: &str| {
            if outer.properties().iter().filter(|it| it.decoded_name().as_deref() == Some(key)).count() > 1 {
                return Err(self.refuse(format_args!("it has `{key}` twice")));
            }
            outer.object_value_or_create(key).ok_or_else(|| self.refuse(format_args!("its `{key}` is not an object")))
        };
        let servers = within(&top, self.app.table())?;
        let entry = within(&servers, name)?;
        for (key, value) in keys.iter().flatten() {
            let text = |value: &Value| CstInputValue::String(value.as_str().unwrap_or_default().into());
            let value = value
                .as_array()
                .map_or_else(|| text(value), |all| CstInputValue::Array(all.iter().map(text).collect()));
            match entry.get(key) {
                Some(property) => property.set_value(value),
                None => _ = entry.append(key, value),
            }
        }
        if let Some(property) = servers.get(name).filter(|_| keys.is_none()) {
            property.remove();
        }
        Ok(root.to_string())
    }

    /// By splicing the text, since the library's own writer moves comments and dotted keys.
    fn edit_toml(
        &self,
        body: &str,
        name: &str,
        keys: Option<serde_json::Map<String, Value>>,
    ) -> Result<String, Failure> {
        let document = Document::parse(body).map_err(|cause| self.refuse_toml(&cause))?;
        let (table, newline) = (self.app.table(), if body.contains("\r\n") { "\r\n" } else { "\n" });
        let line_end = |at: usize| body[at..].find('\n').map_or(body.len(), |length| at + length + 1);
        let written = |wanted: &Value| match wanted.as_array() {
            Some(all) => Array::from_iter(all.iter().filter_map(Value::as_str)).to_string(),
            None => toml_edit::Value::from(wanted.as_str().unwrap_or_default()).to_string(),
        };
        let line = |(key, wanted): (&String, &Value)| format!("{key} = {}{newline}", written(wanted));
        let by_hand =
            || self.refuse(format_args!("its `{table}` is not a table with a [header] for each server; use --print"));
        let mut splices = Vec::new();
        match (document.get(table).and_then(|servers| servers.get(name)), &keys) {
            (None, keys) => {
                let gap = if body.is_empty() { 0 } else { 2 - usize::from(body.ends_with('\n')) };
                let lines: String = keys.iter().flatten().map(line).collect();
                splices
                    .push((body.len()..body.len(), format!("{}[{table}.{name}]{newline}{lines}", newline.repeat(gap))));
            }
            (Some(Item::Table(entry)), Some(keys)) if !entry.is_dotted() && !entry.is_implicit() => {
                let top = line_end(entry.span().ok_or_else(by_hand)?.start);
                for (key, wanted) in keys {
                    splices.push(
                        entry
                            .get(key)
                            .and_then(Item::span)
                            .map_or((top..top, line((key, wanted))), |span| (span, written(wanted))),
                    );
                }
            }
            (Some(Item::Table(entry)), None) if !entry.is_dotted() && !entry.is_implicit() => {
                for table in
                    entry.iter().filter_map(|(_, item)| item.as_table()).filter(|it| !it.is_dotted()).chain([entry])
                {
                    let header = table.span().ok_or_else(by_hand)?;
                    let end = table
                        .get_values()
                        .iter()
                        .filter_map(|(_, value)| value.span())
                        .fold(header.start, |end, span| end.max(span.end));
                    let gap = if body[..header.start].ends_with(&newline.repeat(2)) { newline.len() } else { 0 };
                    splices.push((header.start - gap..line_end(end), String::new()));
                }
            }
            _ => return Err(by_hand()),
        }
        splices.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        let mut text = body.to_owned();
        splices.into_iter().for_each(|(range, new)| text.replace_range(range, &new));
        Document::parse(text.as_str()).map(drop).map_err(|_| by_hand()).map(|()| text.clone())
    }

    fn whole(&self) -> Result<Value, Failure> {
        let body = self.text.trim_start_matches(BOM);
        if self.app == App::Codex {
            let document: DocumentMut = body.parse().map_err(|cause| self.refuse_toml(&cause))?;
            return toml_edit::de::from_document(document).map_err(|cause| self.refuse(cause.message()));
        }
        Ok(CstRootNode::parse(body, &JSONC).map_err(|cause| self.refuse(cause))?.to_serde_value().unwrap_or_default())
    }

    /// Replaces the file in one step. Returns where its earlier text is kept.
    pub fn write(&self, text: &str) -> Result<Option<PathBuf>, Failure> {
        let write = || {
            // A link into someone's dotfiles stays a link.
            let path = match self.path.canonicalize() {
                Err(_) if !self.path.is_symlink() => std::path::absolute(&self.path)?,
                real => real.map_err(|cause| io::Error::other(format!("it is a link that leads nowhere ({cause})")))?,
            };
            let (earlier, directory) = (path.metadata().ok(), path.with_file_name(""));
            fs::create_dir_all(&directory)?;
            let filled = |file: NamedTempFile, text: &str| {
                file.as_file().write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all()).map(|()| file)
            };
            let new = filled(NamedTempFile::new_in(&directory)?, text)?;
            let mut backup = None;
            if let Some(earlier) = earlier {
                if earlier.permissions().readonly() {
                    return Err(io::Error::other("it is read-only"));
                }
                let _ = fchown(&new, Some(earlier.uid()), Some(earlier.gid()));
                new.as_file().set_permissions(earlier.permissions())?;
                // Private, as it may hold other servers' tokens.
                let name = format!(
                    "{}.{}-",
                    self.path.file_name().unwrap_or_default().display(),
                    jiff::Timestamp::now().strftime("%F")
                );
                let file = tempfile::Builder::new()
                    .prefix(&name)
                    .suffix(".bak")
                    .tempfile_in(std::path::absolute(&self.path)?.with_file_name(""))?;
                backup = Some(filled(file, &self.text)?.keep()?.1);
            }
            new.persist(&path)?;
            Ok(backup)
        };
        write().map_err(failed(format_args!("write {}", self.path.display())))
    }

    /// The library's own message quotes the line, which may hold a token.
    fn refuse_toml(&self, error: &toml_edit::TomlError) -> Failure {
        let before = self.text.trim_start_matches(BOM).get(..error.span().map_or(0, |span| span.start));
        self.refuse(format_args!("line {}: {}", before.unwrap_or_default().split('\n').count(), error.message()))
    }

    pub fn refuse(&self, why: impl std::fmt::Display) -> Failure {
        FailureKind::Invalid.because(format!("{} is left alone: {why}", self.path.display()))
    }
}
