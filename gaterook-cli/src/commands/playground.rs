//! `explain` and `call`.

use crate::Done;
use crate::context::Context;
use gaterook_api::routes::{Explain, Play, Trial};
use gaterook_api::show;
use gaterook_api::{Failure, FailureKind};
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
        context.print(&context.call(&Explain { call: self.trial()? })?, show::explanation)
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
