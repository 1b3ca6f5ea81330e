//! Log files, on this machine or through SSH.

mod disk;
mod entries;
mod envelope;
mod feed;
mod listing;
mod marks;
mod reader;
mod sftp;
mod sieve;
mod timeline;

use crate::backend::{Backend, Feed, Work};
use crate::query::Query;
use disk::{Disk, Local};
use feed::{FileFeed, Shared};
use gaterook_config::{Connection, Invalid};
use gaterook_core::Fault;
use gaterook_net::Access;
use jiff::tz::TimeZone;
use listing::{Glob, Listed};
pub use marks::Marks;
use serde_json::{Value, json};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Each may be open at once.
const MAX_FILES_SEARCHED: usize = 200;

struct Files {
    disk: Arc<dyn Disk>,
    globs: Vec<Glob>,
    zone: TimeZone,
}

pub fn backend(
    pattern: &Path,
    connection: &Connection,
    zone: TimeZone,
    access: Access,
) -> Result<Arc<dyn Backend>, Invalid> {
    let globs = connection.scope.iter().map(Path::new).chain([pattern]).map(Glob::new).collect::<Result<_, _>>()?;
    let disk: Arc<dyn Disk> = match access.tunnel {
        Some(tunnel) => Arc::new(sftp::Remote::new(tunnel)),
        None => Arc::new(Local),
    };
    Ok(Arc::new(Files { disk, globs, zone }))
}

impl Files {
    fn chosen(&self, query: &Query, work: &mut Work) -> Result<Vec<Listed>, Fault> {
        let mut files = listing::list(&*self.disk, &self.globs, work)?;
        if let Some(source) = &query.source {
            let is_meant = listing::named(source)?;
            files.retain(|file| is_meant.is_match(&file.name));
            work.skipped.retain(|why| why.split_once(": ").is_some_and(|(name, _)| is_meant.is_match(name)));
        }
        if files.is_empty() && (query.wait.is_zero() || query.source.is_some()) {
            let why = work.skipped.first().map_or("see logs_sources", String::as_str);
            return Err(Fault::Rejected(format!("there is no such file to search; {why}")));
        }
        Ok(files)
    }
}

impl Backend for Files {
    fn about(&self) -> Value {
        json!({"source": "a file's name or path, with its rotated copies; * stands for any part of a name"})
    }

    fn sources(&self, work: &mut Work) -> Result<Vec<Value>, Fault> {
        let view =
            |file: Listed| json!({"source": *file.name, "bytes": file.stat.length, "modified": file.stat.modified});
        Ok(listing::list(&*self.disk, &self.globs, work)?.into_iter().map(view).collect())
    }

    /// A source only picks among the files that are listed.
    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        match query.native {
            Some(_) => Err(Fault::Invalid("files have no query language of their own; use text or regex".into())),
            None => Ok(true),
        }
    }

    fn open(&self, query: &Arc<Query>, marks: Option<&Marks>, work: &mut Work) -> Result<Vec<Box<dyn Feed>>, Fault> {
        let shared = Arc::new(Shared::new(self.disk.clone(), query.clone(), self.zone.clone(), marks.cloned())?);
        let feed = |file| FileFeed::new(shared.clone(), file).map(|feed| Box::new(feed) as Box<dyn Feed>);
        match Vec::from_iter(self.chosen(query, work)?.into_iter().filter_map(feed)) {
            feeds if feeds.len() <= MAX_FILES_SEARCHED => Ok(feeds),
            feeds => Err(Fault::Invalid(format!(
                "that is {} files, and a search takes {MAX_FILES_SEARCHED}; narrow it with `source` or `from`",
                feeds.len()
            ))),
        }
    }

    fn marks(&self, query: &Query, work: &mut Work) -> Result<Marks, Fault> {
        Marks::take(&*self.disk, self.chosen(query, work)?, work)
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(200)
    }
}
