//! Keys, and the members of one key, a page at a time.

use crate::link::{Error, Link, TOO_MUCH, on_key};
use crate::operation::integer;
use crate::rules::Rules;
use crate::snapshot::{Kind, Outline, Pair, record};
use crate::tools::Redis;
use crate::topology::{Place, on_link};
use gaterook_core::{Budget, Concealment, Entry, Excerpt, Fault, Output, Page, sha256, text_or_hex};
use redis::{Cmd, Value, cmd};
use serde_json::{Map, json};
use std::ops::Range;

/// How many members of a list or stream are fetched at once, as each may be large.
const CHUNK: usize = 64;
/// What a result takes besides its members, at most.
const PAGE_OVERHEAD: usize = 1024;
/// A search that has found little hands back its cursor after looking at about this many.
const MAX_EXAMINED: usize = 1_000_000;

/// Where a SCAN stands. A batch that does not fit is fetched again, and goes on after a member's rank in it.
#[derive(Clone, Copy, Default)]
struct Position {
    node: u64,
    cursor: u64,
    count: u64,
    after: u64,
}

impl Position {
    fn read(text: Option<&str>) -> Result<Self, Fault> {
        let Some(text) = text.filter(|text| !["", "0"].contains(text)) else { return Ok(Self::default()) };
        match text.split('-').map(|part| u64::from_str_radix(part, 16)).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[node, cursor, count, after]) if count <= 4096 => Ok(Self { node, cursor, count, after }),
            _ => Err(bad_cursor()),
        }
    }

    fn text(self) -> Option<String> {
        Some(format!("{:x}-{:x}-{:x}-{:x}", self.node, self.cursor, self.count, self.after))
    }
}

fn bad_cursor() -> Fault {
    Fault::Invalid("`cursor` must be one that the last call for this gave".into())
}

/// One of the SCAN family.
struct Scan<'a> {
    command: Cmd,
    options: Vec<&'a [u8]>,
    has_values: bool,
    /// None for a member that is out of scope.
    entry: &'a (dyn Fn(&Pair) -> Option<Entry> + Sync),
    /// Keeps a member's rank from saying anything of it.
    salt: &'a [u8],
}

impl Scan<'_> {
    /// Returns whether it came to the end.
    async fn fill(&self, link: &mut Link, page: &mut Page, at: &mut Position) -> Result<bool, Error> {
        let mut examined = 0;
        loop {
            at.count = if at.count == 0 { page.room().clamp(1, 1000) as u64 } else { at.count };
            let mut command = self.command.clone();
            command.arg(at.cursor).arg("COUNT").arg(at.count).arg(&self.options);
            let (cursor, flat): (u64, Vec<Vec<u8>>) = link.ask(&command).await?;
            let pairs = flat
                .chunks(1 + usize::from(self.has_values))
                .map(|pair| (pair[0].clone(), pair.get(1).cloned().unwrap_or_default()));
            let ranked = |pair: Pair| Some((self.rank(&pair.0), pair.0.len() + pair.1.len(), (self.entry)(&pair)?));
            let mut batch: Vec<_> = pairs.filter_map(ranked).filter(|(rank, ..)| *rank > at.after).collect();
            if batch.len() > page.room() && at.after == 0 {
                // Whole batches lose nothing if the server's table changes between two calls.
                if at.count > 1 && (cursor != 0 || batch.len() as u64 <= 2 * at.count) {
                    at.count /= 2;
                    continue;
                } else if !page.is_empty() {
                    break;
                }
            }
            batch.sort_by_key(|(rank, ..)| *rank);
            let is_sparse = batch.len() * 4 < page.room();
            for (after, bytes, entry) in batch {
                if !page.push(bytes, Entry { cursor: Position { after, ..*at }.text(), ..entry }) {
                    return Ok(false);
                }
            }
            examined += at.count as usize;
            *at = Position {
                cursor,
                after: 0,
                count: if is_sparse { (at.count * 2).min(4096) } else { at.count },
                ..*at
            };
            if cursor == 0 {
                return Ok(true);
            } else if page.room() == 0 || examined >= MAX_EXAMINED {
                break;
            }
        }
        page.cursor = Position { count: 0, ..*at }.text();
        Ok(false)
    }

    fn rank(&self, member: &[u8]) -> u64 {
        u64::from_str_radix(&sha256(&[self.salt, member].concat())[..16], 16).unwrap_or_default().max(1)
    }
}

pub struct Search {
    pub pattern: Option<Vec<u8>>,
    pub kind: Option<String>,
}

pub struct Paging {
    pub database: i64,
    pub cursor: Option<String>,
    pub limit: u64,
}

impl Redis {
    pub async fn scan(&self, search: &Search, paging: &Paging, budget: &Budget) -> Result<Output, Fault> {
        let pattern = search.pattern.iter().flat_map(|pattern| [b"MATCH", pattern.as_slice()]);
        let options = pattern.chain(search.kind.iter().flat_map(|kind| [b"TYPE", kind.as_bytes()])).collect();
        let entry = |(key, _): &Pair| self.rules.admit(key).then(|| json!(text_or_hex(key)).into());
        let scan = Scan { command: cmd("SCAN"), options, has_values: false, entry: &entry, salt: &self.salt };
        let (mut page, mut at) = (budget.page("keys", Some(paging.limit)), Position::read(paging.cursor.as_deref())?);
        for node in self.topology.primaries(paging.database).await?.into_iter().skip(at.node as usize) {
            if !on_link!(self.topology, Place::at(node.clone(), paging.database), |link| scan
                .fill(link, &mut page, &mut at)
                .await)
            {
                break;
            }
            at = Position { node: at.node + 1, ..Position::default() };
        }
        Ok(Output::Page(page))
    }

    pub async fn get(
        &self,
        key: &[u8],
        field: Option<&[u8]>,
        paging: &Paging,
        budget: &Budget,
    ) -> Result<Output, Fault> {
        match self.get_page(key, field, paging, budget).await {
            // Members that large fill a page one at a time anyway.
            Err(Fault::Rejected(why)) if why == TOO_MUCH && paging.limit > 1 && field.is_none() => {
                self.get_page(key, field, &Paging { limit: 1, cursor: paging.cursor.clone(), ..*paging }, budget).await
            }
            answer => answer,
        }
    }

    async fn get_page(
        &self,
        key: &[u8],
        field: Option<&[u8]>,
        paging: &Paging,
        budget: &Budget,
    ) -> Result<Output, Fault> {
        Ok(on_link!(self.topology, self.topology.place_of(key, paging.database), |link| {
            let Outline { kind, size, ttl_ms } = Outline::of(link, key).await?;
            let mut page = budget.page("members", Some(paging.limit));
            page.about = Map::from_iter([("type".into(), json!(kind))]);
            match &kind {
                Kind::None => return Ok(Output::Document(page.about)),
                _ => page.about.extend([
                    ("size".into(), json!(size)),
                    ("ttl_seconds".into(), json!(ttl_ms.map(|ms| ms.div_ceil(1000)))),
                ]),
            }
            let reader =
                Reader { key, rules: &self.rules, cursor: paging.cursor.as_deref().filter(|it| !it.is_empty()) };
            match (&kind, field) {
                (_, Some(field)) => return reader.one(link, page, &kind, field, budget).await,
                (Kind::String, _) => return reader.string(link, page.about, size, budget).await,
                (Kind::Hash | Kind::Set, _) => {
                    let has_values = kind == Kind::Hash;
                    let entry = |pair: &Pair| Some(if has_values { reader.named(pair) } else { reader.plain(&pair.0) });
                    let command = on_key(if has_values { "HSCAN" } else { "SSCAN" }, key);
                    let scan = Scan { command, options: Vec::new(), has_values, entry: &entry, salt: &self.salt };
                    scan.fill(link, &mut page, &mut Position::read(reader.cursor)?).await?;
                }
                (Kind::List | Kind::Zset, _) => reader.by_index(link, &mut page, kind == Kind::Zset, size).await?,
                (Kind::Stream, _) => reader.stream(link, &mut page).await?,
                (Kind::None | Kind::Other(_), _) => return Ok(Output::Document(page.about)),
            }
            Ok(Output::Page(page))
        }))
    }
}

/// What to fetch of a value that is shown from `start` on.
fn window(start: usize, budget: &Budget) -> Range<usize> {
    start.saturating_sub(Excerpt::MARGIN)..start + budget.limits.max_result_bytes as usize + Excerpt::MARGIN
}

struct Reader<'a> {
    key: &'a [u8],
    rules: &'a Rules,
    cursor: Option<&'a str>,
}

impl Reader<'_> {
    fn offset(&self) -> Result<usize, Fault> {
        self.cursor.map_or(Ok(0), |text| text.parse::<u32>().map(|it| it as usize).map_err(|_| bad_cursor()))
    }

    fn concealed(&self, pointer: String, field: Option<&[u8]>) -> Vec<(String, Concealment)> {
        Vec::from_iter(
            Some((pointer, self.rules.concealment(self.key, field))).filter(|(_, it)| *it != Concealment::None),
        )
    }

    fn plain(&self, value: &[u8]) -> Entry {
        Entry { concealed: self.concealed(String::new(), None), ..json!(text_or_hex(value)).into() }
    }

    fn named(&self, (field, value): &Pair) -> Entry {
        let name = text_or_hex(field);
        let concealed = self.concealed(format!("/{}", name.replace('~', "~0").replace('/', "~1")), Some(field));
        Entry { concealed, ..json!({name: text_or_hex(value)}).into() }
    }

    /// One member. If no page could hold it, its value comes in parts, as a string's does.
    async fn one(
        &self,
        link: &mut Link,
        mut page: Page,
        kind: &Kind,
        field: &[u8],
        budget: &Budget,
    ) -> Result<Output, Error> {
        let misfit = || {
            Fault::Rejected(format!(
                "`field` is a hash's field, an index in a list or zset, or ID/NAME in a stream; this key's type is {kind}"
            ))
        };
        let (name, value): (_, Option<Vec<u8>>) = match kind {
            Kind::Hash => (Some(field), link.ask(on_key("HGET", self.key).arg(field)).await?),
            Kind::List | Kind::Zset => {
                let (index, range) =
                    (integer(field).ok_or_else(misfit)?, if *kind == Kind::List { "LRANGE" } else { "ZRANGE" });
                (None, link.ask::<Vec<Vec<u8>>>(on_key(range, self.key).arg(index).arg(index)).await?.pop())
            }
            Kind::Stream => {
                let slash = field.iter().position(|byte| *byte == b'/').ok_or_else(misfit)?;
                let (id, name) = (&field[..slash], &field[slash + 1..]);
                let found =
                    link.ask::<Vec<Value>>(on_key("XRANGE", self.key).arg(id).arg(id).arg("COUNT").arg(1)).await?.pop();
                let mut pairs = found.map(record).transpose()?.into_iter().flat_map(|(_, pairs)| pairs);
                (Some(name), pairs.find(|(other, _)| other == name).map(|(_, value)| value))
            }
            _ => return Err(misfit().into()),
        };
        let Some(value) = value else { return Ok(Output::Page(page)) };
        let entry = name.map_or_else(|| self.plain(&value), |name| self.named(&(name.into(), value.clone())));
        let fits = entry.value.to_string().len() + PAGE_OVERHEAD <= budget.limits.max_result_bytes as usize;
        // A short value stays beside its name, which may say that it is a phone number.
        if value.len() <= 64 || (fits && self.cursor.is_none()) {
            _ = page.push(value.len(), entry);
            return Ok(Output::Page(page));
        }
        let (start, length) = (self.offset()?.min(value.len()), value.len());
        let Range { start: window_start, end } = window(start, budget);
        let (window, concealment) =
            (value[window_start..end.min(length)].into(), self.rules.concealment(self.key, name));
        Ok(Output::Excerpt(Excerpt { about: page.about, window, window_start, start, length, concealment }))
    }

    async fn string(
        &self,
        link: &mut Link,
        about: Map<String, serde_json::Value>,
        length: usize,
        budget: &Budget,
    ) -> Result<Output, Error> {
        let start = self.offset()?.min(length);
        let Range { start: window_start, end } = window(start, budget);
        let window: Vec<u8> = link.ask(on_key("GETRANGE", self.key).arg(window_start).arg(end - 1)).await?;
        // It may have been written since its length was read.
        let length = if window_start + window.len() < end { window_start + window.len() } else { length.max(end) };
        Ok(Output::Excerpt(Excerpt {
            about,
            window,
            window_start,
            start,
            length,
            concealment: self.rules.concealment(self.key, None),
        }))
    }

    async fn by_index(&self, link: &mut Link, page: &mut Page, has_scores: bool, size: usize) -> Result<(), Error> {
        let mut index = self.offset()?;
        while index < size {
            let mut range = on_key(if has_scores { "ZRANGE" } else { "LRANGE" }, self.key);
            range.arg(index).arg(index + page.room().min(CHUNK)).arg(has_scores.then_some("WITHSCORES"));
            let flat: Vec<Vec<u8>> = link.ask(&range).await?;
            for member in flat.chunks(1 + usize::from(has_scores)) {
                index += 1;
                let entry = match member {
                    [member, score] => Entry {
                        concealed: ["/0", "/1"]
                            .into_iter()
                            .flat_map(|pointer| self.concealed(pointer.into(), None))
                            .collect(),
                        ..json!([text_or_hex(member), text_or_hex(score)]).into()
                    },
                    _ => self.plain(&member[0]),
                };
                if !page.push(member[0].len(), Entry { cursor: Some(index.to_string()), ..entry }) {
                    return Ok(());
                }
            }
            if flat.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Newest first.
    async fn stream(&self, link: &mut Link, page: &mut Page) -> Result<(), Error> {
        if self.cursor.is_some_and(|id| !id.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')) {
            return Err(bad_cursor().into());
        }
        let mut before = self.cursor.map_or("+".into(), |id| format!("({id}"));
        loop {
            let count = page.room().min(CHUNK) + 1;
            let batch: Vec<Value> =
                link.ask(on_key("XREVRANGE", self.key).arg(&before).arg("-").arg("COUNT").arg(count)).await?;
            let is_last = batch.len() < count;
            for found in batch {
                let (id, pairs) = record(found)?;
                // A list, since a record can have one name twice.
                let mut entry = Entry { cursor: Some(id.clone()), ..json!({"id": id, "fields": []}).into() };
                let fields = pairs.iter().map(|pair| self.named(pair)).enumerate().map(|(i, field)| {
                    entry.concealed.extend(
                        field.concealed.into_iter().map(|(pointer, how)| (format!("/fields/{i}{pointer}"), how)),
                    );
                    field.value
                });
                entry.value["fields"] = fields.collect();
                before = format!("({id}");
                if !page.push(pairs.iter().map(|(name, value)| name.len() + value.len()).sum(), entry) {
                    return Ok(());
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
