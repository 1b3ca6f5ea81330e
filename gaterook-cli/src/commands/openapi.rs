//! Lists a specification's operations, or offers the chosen ones as tools.

use super::find;
use crate::context::{Context, Review};
use crate::{Done, failed};
use gaterook_api::show::{self, table};
use gaterook_api::{Failure, FailureKind};
use gaterook_config::openapi::{Listed, Specification, name_of};
use gaterook_config::{Name, Path, Product, suggest};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

const MAX_BYTES: u64 = 64 << 20;
/// AI apps take about a hundred tools in all.
const MAX_OPERATIONS: usize = 100;

#[derive(clap::Args)]
pub struct OpenApi {
    name: Name,
    /// OpenAPI 3.0 or 3.1, as JSON or YAML
    file: PathBuf,
    /// An operation to offer, where * matches anything. These replace the earlier ones. With none, they are only listed
    #[arg(long, value_delimiter = ',', value_name = "ID")]
    operation: Vec<String>,
}

impl OpenApi {
    pub fn run(self, context: &Context) -> Done {
        let (file, mut text) = (self.file.display(), String::new());
        std::fs::File::open(&self.file)
            .and_then(|it| it.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(failed(format_args!("read {file}")))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(FailureKind::Invalid.because(format!("{file} is over 64 MiB")));
        }
        let specification = Specification::parse(&text).map_err(|e| e.at(&file))?;
        let all = specification.operations().map_err(|e| e.at(&file))?;
        if self.operation.is_empty() {
            let row =
                |it: &Listed<'_>| [it.name.clone(), it.method.clone(), it.path.into(), show::one_line(it.summary, 60)];
            let listed = all
                .iter()
                .map(|it| json!({"operation": it.name, "method": it.method, "path": it.path, "summary": it.summary}));
            return context.print(&Vec::from_iter(listed), |_| {
                table(["OPERATION", "METHOD", "PATH", "SUMMARY"], all.iter().map(row), "It has no operations.")
            });
        }
        let mut chosen = BTreeMap::new();
        for listed in self.choose(&all)? {
            let offered = specification.offer(listed, 63_usize.saturating_sub(self.name.as_str().len()));
            let (name, operation) = offered.map_err(|e| e.at(format_args!("{file}: {}", listed.name)))?;
            if chosen.insert(name.clone(), operation).is_some() {
                return Err(FailureKind::Invalid.because(format!("two of those operations would both be named {name}")));
            }
        }
        let tools: Vec<_> = chosen.keys().map(|name| format!("{}_{name}", self.name)).collect();
        let changes = context.edit(Review::None, |config| {
            let connection = find("connection", &mut config.connections, &self.name)?;
            if !connection.url.product().is_some_and(Product::is_http) {
                return Err(FailureKind::Invalid.because(format!("`{}` is not an HTTP connection", self.name)));
            }
            connection.http.get_or_insert_default().operations = chosen;
            Ok(())
        })?;
        context.print(&changes, |_| format!("`{}` offers {}.", self.name, show::list(&tools)))
    }

    fn choose<'a>(&self, all: &'a [Listed<'a>]) -> Result<Vec<&'a Listed<'a>>, Failure> {
        let patterns: Vec<_> =
            self.operation.iter().map(|id| id.split('*').map(name_of).collect::<Vec<_>>().join("*")).collect();
        if let Some(idle) = patterns.iter().find(|pattern| !all.iter().any(|it| Path::part_matches(pattern, &it.name)))
        {
            let hint = suggest(idle, all.iter().map(|it| it.name.as_str()));
            return Err(FailureKind::NotFound.because(format!("there is no operation `{idle}`{hint}")));
        }
        let chosen: Vec<_> =
            all.iter().filter(|it| patterns.iter().any(|pattern| Path::part_matches(pattern, &it.name))).collect();
        match chosen.len() {
            ..=MAX_OPERATIONS => Ok(chosen),
            count => Err(FailureKind::Invalid
                .because(format!("that is {count} operations, and a connection can offer {MAX_OPERATIONS}"))),
        }
    }
}
