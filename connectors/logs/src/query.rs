//! A search's arguments, checked.

use crate::level::Level;
use crate::pattern::Pattern;
use gaterook_config::moment;
use gaterook_core::{Arguments, Fault, Kind, Param};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::time::Duration;

const MAX_CONTEXT: u64 = 10;
const SHORT: Kind = Kind::Text { max_bytes: 100 };

pub const QUERY: Param = Param::optional(
    "query",
    Kind::Text { max_bytes: 4096 },
    "Text to find, in any case. It may hold a tag that you were given. Leave it out for every entry",
)
.taking_tags();
pub const SYNTAX: Param = Param::optional(
    "syntax",
    Kind::Choice(&["text", "regex", "native"]),
    "A native query, in the store's own language, waits for a person",
);
pub const SOURCE: Param = Param::optional("source", Kind::Text { max_bytes: 1024 }, "Only this; see logs_sources");
pub const FROM: Param =
    Param::optional("from", SHORT, "As in 15m, `yesterday 14:00` or 2027-01-04T09:30Z. Outside files, 1h by default")
        .taking_integers();
pub const TO: Param = Param::optional("to", SHORT, "The same; now by default").taking_integers();
pub const LEVEL: Param = Param::optional("level", Kind::Choice(Level::WORDS), "This or worse");
pub const CONTEXT: Param = Param::optional("context", Kind::Count { least: 0 }, "Entries on each side, up to 10");
pub const WAIT: Param = Param::optional(
    "wait_seconds",
    Kind::Count { least: 0 },
    "If nothing matches, wait this long for it. With no `from`, only new entries count",
);

#[derive(Clone, Default)]
pub struct Query {
    pub pattern: Option<Pattern>,
    pub native: Option<String>,
    pub source: Option<String>,
    /// Both ends are inside the range.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub level: Option<Level>,
    pub context: usize,
    pub wait: Duration,
}

impl Query {
    pub fn new(arguments: &Arguments, zone: &TimeZone) -> Result<Self, Fault> {
        let (now, given) = (Timestamp::now(), |param| arguments.text(param).filter(|text| !text.is_empty()));
        let time = |param: &'static Param| {
            let time = given(param).map(|text| moment(text, now, zone)).transpose();
            time.map_err(|why| Fault::Invalid(format!("`{}`: {why}", param.name)))
        };
        let mut query = Self {
            source: given(&SOURCE).map(Into::into),
            from: time(&FROM)?,
            to: time(&TO)?.filter(|_| given(&TO) != Some("now")),
            level: given(&LEVEL).and_then(|word| word.parse().ok()),
            context: arguments.count(&CONTEXT).unwrap_or(0).min(MAX_CONTEXT) as usize,
            wait: Duration::from_secs(arguments.count(&WAIT).unwrap_or(0)),
            ..Self::default()
        };
        match (given(&QUERY), given(&SYNTAX)) {
            (None, _) => {}
            (Some(text), None | Some("text")) => query.pattern = Some(Pattern::text(text, arguments.tags())?),
            _ if !arguments.tags().is_empty() => {
                return Err(Fault::Invalid("only a text search can hold a tag".into()));
            }
            (Some(regex), Some("regex")) => query.pattern = Some(Pattern::regex(regex)?),
            (Some(native), _) => query.native = Some(native.into()),
        }
        match (query.from, query.to) {
            (Some(from), Some(to)) if from >= to => Err(Fault::Invalid(format!(
                "`from` is {from}, which is not before `to`, {to}; a date alone means the start of that day"
            ))),
            (Some(from), None) if from > now && query.wait.is_zero() => {
                Err(Fault::Invalid(format!("`from` is {from}, which is still to come; add Z to a time in UTC")))
            }
            (_, Some(_)) if !query.wait.is_zero() => Err(Fault::Invalid("a search that waits takes no `to`".into())),
            _ => Ok(query),
        }
    }

    /// Whether the time and level fit. An entry with no time of its own fits any range.
    pub fn admits(&self, time: Option<Timestamp>, level: Option<Level>) -> bool {
        level >= self.level
            && time.is_none_or(|time| self.from.is_none_or(|from| time >= from) && self.to.is_none_or(|to| time <= to))
    }
}
