//! `explain` and `call`.

use crate::context::Context;
use crate::terminal::{one_line, table};
use crate::{Done, show};
use gaterook_api::routes::{Explain, Play, Trial};
use gaterook_api::{Explanation, Failure, FailureKind};
use gaterook_config::Name;

#[derive(clap::Args)]
#[command(after_help = r#"Example arguments:  debug sql_query '{"sql": "SELECT 1"}'"#)]
pub struct Call {
    endpoint: Name,
    /// As in sql_query, or shop.sql_query to name the connection too
    tool: String,
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
}

impl Call {
    pub fn explain(self, context: &Context) -> Done {
        context.print(&context.call(&Explain { call: self.trial()? })?, describe)
    }

    pub fn play(self, context: &Context) -> Done {
        let played = context.call(&Play { call: self.trial()? })?;
        context.print(&played.result, show::result)?;
        match played.result["status"].as_str() {
            Some("refused") => Err(FailureKind::Refused.because("the call was refused")),
            _ if played.is_error => Err(FailureKind::Failed.because("the call failed")),
            _ => Ok(()),
        }
    }

    fn trial(self) -> Result<Trial, Failure> {
        let not_json = |cause: serde_json::Error| {
            let place = format!("line {}, column {}", cause.line(), cause.column());
            FailureKind::Usage
                .because(format!(r#"the arguments must be a JSON object such as {{"sql": "…"}}; see {place}"#))
        };
        let mut trial = Trial {
            endpoint: self.endpoint,
            arguments: serde_json::from_str(&self.arguments).map_err(not_json)?,
            tool: self.tool,
        };
        if let Some((connection, tool)) = trial.tool.split_once('.') {
            trial.arguments.insert("connection".into(), connection.into());
            trial.tool = tool.into();
        }
        Ok(trial)
    }
}

fn describe(explanation: &Explanation) -> String {
    let Explanation { decision, rule, reason, connection, class, mode, limits } = explanation;
    let facts = [
        ("Decision", Some(format!("{decision}, by rule {rule}"))),
        ("Because", Some(one_line(reason, 600))),
        ("Connection", connection.as_ref().map(Name::to_string)),
        ("Class", class.map(|class| class.to_string())),
        ("Mode", mode.map(|mode| mode.to_string())),
    ];
    let facts: String = facts.into_iter().filter_map(|(name, value)| Some(format!("{name:<12}{}\n", value?))).collect();
    let limits = limits.iter().map(|limit| [limit.key.clone(), limit.value.clone(), limit.source.clone()]);
    format!("{facts}\n{}", table(["LIMIT", "VALUE", "FROM"], limits, ""))
}
