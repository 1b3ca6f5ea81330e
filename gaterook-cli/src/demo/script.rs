//! The demo's story.

use super::agent::Agent;
use crate::Done;
use gaterook_api::{CallId, Failure, State};
use serde_json::json;

const ORDER: &str =
    "SELECT o.id, o.status, c.email FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.id = 1001";
const EVENTS: &str = "SELECT at, event, detail FROM order_events WHERE order_id = 1001 ORDER BY at";
const FIX: &str = "UPDATE orders SET status = 'shipped' WHERE id = 1001 AND status = 'pending'";
const CARELESS: &str = "DELETE FROM customers WHERE name LIKE 'Customer 1%'";
const COUNT: &str = "SELECT count(*) AS orders FROM orders";

pub trait Reviewer {
    /// `keys` says what to press, for one who is at the dashboard.
    fn say(&self, what: &str, keys: &str) -> Done;

    fn decide(&self, id: CallId) -> Result<State, Failure>;

    fn undo(&self, id: CallId) -> Done;
}

pub fn play(agent: &mut Agent, reviewer: &impl Reviewer) -> Done {
    reviewer.say("A scripted agent, and no model, asks why order 1001 is stuck. Reads run at once, masked.", "")?;
    agent.call("sql_list_tables", json!({}))?;
    let email = agent.call("sql_query", json!({"sql": ORDER}))?["rows"][0][2].take();
    agent.call("sql_query", json!({"sql": EVENTS}))?;

    let told = format!(
        "A scripted agent read the shop, and saw an email only as {}. Its fix waits.",
        email.as_str().unwrap_or_default()
    );
    reviewer.say(&told, "Press a until it asks, then y.")?;
    let note = "Order 1001 was collected, but its mark-shipped webhook timed out.";
    let fix = propose(agent, FIX, note)?;
    let fixed = reviewer.decide(fix)?;
    agent.call("approval_status", json!({"handle": fix}))?;
    agent.call("sql_query", json!({"sql": ORDER}))?;

    let deletion = propose(agent, CARELESS, "Removing one test customer, to tidy up.")?;
    reviewer.say(
        "Now it says it removes one customer. See what would really go.",
        "Press n. Deny it, or approve it and undo.",
    )?;
    let deleted = reviewer.decide(deletion)?;
    agent.call("sql_query", json!({"sql": COUNT}))?;

    if deleted == State::Completed {
        reviewer.say("That took the customers' orders too. It can be undone.", "Press u, read it, and approve it.")?;
        reviewer.undo(deletion)?;
    } else if fixed == State::Completed {
        reviewer.say("Nothing was lost. The first fix can still be undone.", "Select it with k, and press u.")?;
        reviewer.undo(fix)?;
    }
    agent.call("sql_query", json!({"sql": COUNT}))?;
    reviewer.say("All of it is on record.", "See it on 7, try a read on 9, and quit with q.")
}

fn propose(agent: &mut Agent, sql: &str, note: &str) -> Result<CallId, Failure> {
    Ok(agent.call("sql_execute", json!({"sql": sql, "note": note}))?["handle"].as_str().unwrap_or_default().parse()?)
}
