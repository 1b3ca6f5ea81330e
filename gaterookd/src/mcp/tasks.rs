//! MCP's tasks extension. A task is a stored request by another name, and its id is the handle.

use super::Session;
use gaterook_api::State;
use gaterook_core::{Call, Reply, Stage};
use rmcp::model::{CreateTaskResult, DetailedTask, GetTaskResult, Task, TaskPayload, TaskStatus};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Map, json};

const POLL_MILLIS: u64 = 1000;

fn task(stage: &Stage) -> Task {
    let words = match stage.state {
        State::Pending => "Nothing has run yet: a person must review this.".into(),
        state => format!("It is {state}."),
    };
    Task::new(stage.id.to_string(), TaskStatus::Working, stage.created_at.to_string(), stage.changed_at.to_string())
        .with_status_message(words)
        .with_ttl_ms(stage.kept_until.duration_since(stage.created_at).unsigned_abs().as_millis() as u64)
        .with_poll_interval_ms(POLL_MILLIS)
}

/// None if it has ended already.
pub fn started(stage: &Stage) -> Option<CreateTaskResult> {
    matches!(stage.state, State::Pending | State::Running).then(|| CreateTaskResult::new(task(stage)))
}

impl Session {
    pub async fn stage(&self, id: &str) -> Result<Stage, ErrorData> {
        let unknown =
            || ErrorData::invalid_params("you have no task with that id; outcomes are kept for an hour", None);
        let stage = self.gateway.stage(self.client, id.parse().map_err(|_| unknown())?).await;
        stage.map_err(|_| ErrorData::internal_error("the store does not answer; ask again", None))?.ok_or_else(unknown)
    }

    pub async fn task(&self, id: &str, context: &RequestContext<RoleServer>) -> Result<GetTaskResult, ErrorData> {
        let stage = self.stage(id).await?;
        let payload = match stage.state {
            State::Pending | State::Running => TaskPayload::Working,
            State::Withdrawn => TaskPayload::Cancelled,
            // To MCP, a tool that answers with an error has completed too.
            _ => {
                let mut result = json!(self.result(self.status(id, false, context).await?, &stage.tool, false));
                TaskPayload::Completed { result: result.as_object_mut().map(std::mem::take).unwrap_or_default() }
            }
        };
        Ok(GetTaskResult::new(DetailedTask::new(task(&stage), payload)))
    }

    /// One that was approved already runs on.
    pub async fn withdraw(&self, id: &str, context: &RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.stage(id).await?;
        self.status(id, true, context).await.map(drop)
    }

    /// An outcome leaves by the same path as for any other client, with its receipt.
    async fn status(&self, id: &str, withdraw: bool, context: &RequestContext<RoleServer>) -> Result<Reply, ErrorData> {
        let arguments = [("handle", json!(id)), ("wait_seconds", json!(0)), ("withdraw", json!(withdraw))];
        let arguments = Map::from_iter(arguments.map(|(name, value)| (name.into(), value)));
        match self.gateway.call(Call::new(self.client, "approval_status", arguments, context.ct.clone())).await {
            Ok(reply) if reply.request.is_some() => Ok(reply),
            Ok(refusal) => Err(ErrorData::internal_error(refusal.text.into_string(), None)),
            Err(unknown) => Err(ErrorData::internal_error(unknown.to_string(), None)),
        }
    }
}
