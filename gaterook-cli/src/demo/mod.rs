//! `gaterook demo`: the real daemon and bridge in a throwaway home, with a script in the agent's place.

mod agent;
mod stage;

use crate::commands::approval;
use crate::context::Context;
use crate::terminal::{self, print};
use crate::{Done, show};
use agent::Agent;
use gaterook_api::routes::{ListAudit, VerifyAudit};
use gaterook_api::search::{Cursor, Filter};
use gaterook_api::{FailureKind, State};
use serde_json::json;
use stage::Stage;
use std::io::IsTerminal;

const FIX: &str = "UPDATE orders SET status = 'shipped' WHERE id = 1001 AND status = 'pending'";
const ORDER: &str = "SELECT id, status, total_cents, placed_at FROM orders WHERE id = 1001";
const EVENTS: &str = "SELECT at, event, detail FROM order_events WHERE order_id = 1001 ORDER BY at";

pub fn run(outer: &Context) -> Done {
    if outer.options.json {
        return Err(FailureKind::Usage.because("the demo is a story, and has no JSON form"));
    }
    let interactive = std::io::stdin().is_terminal() && terminal::is_present() && !outer.options.yes;
    print(
        "This runs the real daemon and bridge on a generated SQLite shop, in a throwaway home.\n\
         The agent is scripted: no model is involved.",
    );
    if !interactive {
        print("Nobody is being asked at a terminal, so the demo plays both parts: the agent's and the reviewer's.");
    }
    let stage = Stage::set()?;
    let (context, mut agent) = (&stage.context, Agent::connect(&stage.app_settings)?);

    heading("1. Why is order 1001 stuck? Reads run at once.");
    agent.call("sql_list_tables", json!({}))?;
    agent.call("sql_query", json!({"sql": ORDER}))?;
    agent.call("sql_query", json!({"sql": EVENTS}))?;

    heading("2. The parcel left, but the webhook failed. The agent proposes a fix, and it waits.");
    let note = "Order 1001 was collected, but its mark-shipped webhook timed out.";
    let handle = agent.call("sql_execute", json!({"sql": FIX, "note": note}))?["handle"].take();
    let id = handle.as_str().unwrap_or_default().parse()?;

    heading("3. You see exactly what would run, and what it would do.");
    let request = approval::look_up(context, id)?;
    print(show::request(&request));
    match interactive {
        true => approval::review(context, &request)?.unwrap_or_else(terminal::remark),
        false => approval::approve(context, &request, Default::default())?,
    }

    heading("4. The agent learns the outcome, and checks.");
    let skipped = approval::look_up(context, id)?.state == State::Pending;
    agent.call(
        "approval_status",
        if skipped { json!({"handle": id, "withdraw": true}) } else { json!({"handle": id}) },
    )?;
    agent.call("sql_query", json!({"sql": ORDER}))?;

    heading("5. All of it is on record.");
    print(show::records(
        context
            .call(&ListAudit { filter: Filter::default(), from: Cursor::Latest, limit: 50 })?
            .records
            .iter()
            .filter(|r| r.id.is_some()),
    ));
    let verification = context.call(&VerifyAudit {})?;
    print(format_args!("\n{}", show::verification(&verification)));
    if !verification.ok {
        return Err(FailureKind::Failed.because("the demo's audit does not verify"));
    }
    print("To put your own database behind Gaterook, start with `gaterook init`.");
    Ok(())
}

fn heading(text: &str) {
    print(format_args!("\n{text}\n"));
}
