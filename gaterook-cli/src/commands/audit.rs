use super::export;
use crate::context::Context;
use crate::{Done, gaterookd, terminal};
use gaterook_api::audit::{Event, Record, Verification};
use gaterook_api::routes::{Acknowledge, AuditKey, CheckHead, ListAudit, Route, ShowAudit, VerifyAudit};
use gaterook_api::search::{Cursor, Filter};
use gaterook_api::show;
use gaterook_api::{Failure, FailureKind, TraceId, Verdict};
use gaterook_config::{Invalid, Name};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::HashSet;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the latest records, oldest first
    List {
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        page: Page,
        /// Go on printing records as they are written; with --json, one a line
        #[arg(long, short, conflicts_with_all = ["before", "until"])]
        follow: bool,
    },
    /// Show the changes of set-up, each with what it was before and after
    History {
        #[command(flatten)]
        times: Times,
        #[command(flatten)]
        page: Page,
    },
    /// Print every matching record
    Export {
        #[command(flatten)]
        search: Search,
        #[arg(long, value_enum, default_value = "jsonl")]
        format: Format,
    },
    /// Show one call's whole story
    Show {
        /// A call's id, or a record's number
        id: AuditKey,
    },
    /// Check every record and the signed head. This works with no daemon too
    Verify {
        /// Also check that the audit reaches this head, as a collector or a copy of audit.head has it
        #[arg(long, value_name = "TEXT")]
        head: Option<String>,
    },
    /// Accept the damage that `verify` found, so that calls run again
    Acknowledge,
}

#[derive(clap::Args)]
pub struct Search {
    /// Only calls by this client
    #[arg(long, value_name = "NAME")]
    client: Option<Name>,
    /// Only calls through this endpoint
    #[arg(long, value_name = "NAME")]
    endpoint: Option<Name>,
    /// Only calls to this connection
    #[arg(long, value_name = "NAME")]
    connection: Option<Name>,
    /// As in sql_query, or shop.sql_query
    #[arg(long, value_parser = tool, value_name = "NAME")]
    tool: Option<(Option<Name>, Name)>,
    /// run, review or refuse
    #[arg(long)]
    decision: Option<Verdict>,
    /// A trace id, or a whole W3C traceparent
    #[arg(long, value_name = "ID")]
    trace: Option<TraceId>,
    /// Only calls whose receipt holds this text, such as a table's name
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    times: Times,
}

#[derive(clap::Args)]
pub struct Times {
    /// How long ago, as in 2h; or a time, local unless it has an offset, as in "2027-01-04 09:30"
    #[arg(long, value_parser = moment, value_name = "TIME")]
    since: Option<Timestamp>,
    /// The same forms as --since
    #[arg(long, value_parser = moment, value_name = "TIME")]
    until: Option<Timestamp>,
}

#[derive(clap::Args)]
pub struct Page {
    /// How many records, or with a filter how many calls
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Only records before this number
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Jsonl,
    Csv,
}

impl Search {
    pub fn filter(self) -> Filter {
        let Self { client, endpoint, connection, tool, decision, trace, search: text, times: Times { since, until } } =
            self;
        let (of_tool, tool) = tool.map(|(connection, tool)| (connection, tool.to_string())).unzip();
        let connection = of_tool.flatten().or(connection);
        Filter { client, endpoint, connection, tool, decision, trace, text, setup: false, since, until }
    }
}

impl Page {
    fn of(&self, context: &Context, filter: Filter) -> Result<Vec<Record>, Failure> {
        let from = self.before.map_or(Cursor::Latest, Cursor::Before);
        Ok(context.call(&ListAudit { filter, from, limit: self.limit })?.records)
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        match self {
            Self::List { search, page, follow: true } => follow(context, &search.filter(), &page),
            Self::List { search, page, .. } => {
                context.print(&page.of(context, search.filter())?, |records| show::records(records))
            }
            Self::History { times: Times { since, until }, page } => {
                let changes = page.of(context, Filter { setup: true, since, until, ..Filter::default() })?;
                context.print(changes.as_slice(), show::story)
            }
            Self::Export { search, format } => export(context, search.filter(), format),
            Self::Show { id } => context.print(context.call(&ShowAudit { of: id })?.as_slice(), show::story),
            Self::Verify { head } => {
                // First, so that a home that was rolled back is never called intact.
                if let Some(head) = head {
                    let seq = ask(context, &CheckHead { head: head.clone() }, &["check-head", "--", &head])?;
                    terminal::remark(format!("The audit has record {seq}, which that head names."));
                }
                report(context, &ask(context, &VerifyAudit {}, &["verify"])?)
            }
            Self::Acknowledge => {
                let verification = context.call(&VerifyAudit {})?;
                if !verification.ok {
                    terminal::remark(show::verification(&verification));
                    context.confirm("Accept this, and let calls run again?")?;
                }
                report(context, &context.call(&Acknowledge { findings: verification.findings })?)
            }
        }
    }
}

/// Asks the daemon, or with none that can answer runs the task that does the same.
fn ask<R: Route>(context: &Context, route: &R, task: &[&str]) -> Result<R::Response, Failure> {
    match context.call(route) {
        Err(Failure { kind: FailureKind::NotRunning | FailureKind::Locked, .. }) if context.home.store().exists() => {
            gaterookd::task_with(&context.home, Some(&context.passphrase()?), |command| command.args(task))
        }
        answer => answer,
    }
}

fn report(context: &Context, verification: &Verification) -> Done {
    context.print(verification, show::verification)?;
    match verification.ok {
        true => Ok(()),
        false => Err(FailureKind::Failed.because("calls are refused until `gaterook audit acknowledge`")),
    }
}

fn follow(context: &Context, filter: &Filter, page: &Page) -> Done {
    // Listening starts before the page is read, so nothing falls between them.
    let mut events = context.runtime.block_on(context.operator()?.events())?;
    let earlier = page.of(context, filter.clone())?;
    let shown = earlier.last().map_or(0, |record| record.seq);
    let mut calls = HashSet::new();
    let mut print = |record: &Record| {
        let wanted =
            !filter.is_selective() || filter.selects(&record.event) || record.id.is_some_and(|id| calls.contains(&id));
        match &record.event {
            _ if !wanted => return Ok(()),
            Event::Call(call) if call.decision != Verdict::Refuse && filter.is_selective() => calls.extend(record.id),
            Event::Result(_) => _ = record.id.map(|id| calls.remove(&id)),
            _ => {}
        }
        context.print(record, |record| show::record_row(record).join("  "))
    };
    earlier.iter().try_for_each(&mut print)?;
    loop {
        let record = context.runtime.block_on(events.next())?;
        if record.seq > shown {
            print(&record)?;
        }
    }
}

fn export(context: &Context, mut filter: Filter, format: Format) -> Done {
    // An audit that is being written has no end.
    filter.until.get_or_insert_with(Timestamp::now);
    let mut heading = (format == Format::Csv).then(export::heading);
    let mut next = Some(Cursor::After(0));
    while let Some(from) = next {
        let page = context.call(&ListAudit { filter: filter.clone(), from, limit: 2000 })?;
        heading.take().inspect(|heading| terminal::write_out(format!("{heading}\n").as_bytes()));
        terminal::write_out(&match format {
            Format::Jsonl => page.records.iter().flat_map(|record| (show::json(record) + "\n").into_bytes()).collect(),
            Format::Csv => export::rows(&page.records).map_err(|cause| FailureKind::Failed.because(cause))?,
        });
        next = page.next;
    }
    Ok(())
}

fn tool(text: &str) -> Result<(Option<Name>, Name), gaterook_config::Invalid> {
    let (connection, tool) = text.split_once('.').map_or((None, text), |(connection, tool)| (Some(connection), tool));
    Ok((connection.map(str::parse).transpose()?, tool.parse()?))
}

fn moment(text: &str) -> Result<Timestamp, Invalid> {
    gaterook_config::moment(text, Timestamp::now(), &TimeZone::system())
}
