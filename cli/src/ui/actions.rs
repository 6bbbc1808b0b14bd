//! What a machine's page can do. The controller decides whether the user may.

use super::Named;
use crate::commands::{execution, snapshots};
use crate::{client, exit};
use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use steading_proto::link::Pace;
use steading_proto::rpc::{plan_request::Goal, snapshot_request};
use tonic::{Code, Status};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Start,
    Stop { force: bool },
    Reboot { force: bool },
    TakeSnapshot { snapshot: Option<String> },
    RollBack { snapshot: String },
    DeleteSnapshot { snapshot: String },
}

pub async fn act(Path(machine): Path<Named>, Json(action): Json<Action>) -> Result<Json<Value>, (StatusCode, String)> {
    perform(machine.to_string(), action).await.map(Json).map_err(|error| {
        let status = match error.downcast_ref::<Status>().map(Status::code) {
            Some(Code::PermissionDenied) => StatusCode::FORBIDDEN,
            Some(Code::NotFound) => StatusCode::NOT_FOUND,
            _ => StatusCode::CONFLICT,
        };
        (status, exit::message(&error))
    })
}

async fn perform(machine: String, action: Action) -> anyhow::Result<Value> {
    use snapshot_request::Action::{Delete, RollBackTo, Take};
    let on_snapshot = match action {
        Action::Start => return switch(Goal::Start(machine), false).await,
        Action::Stop { force } => return switch(Goal::Stop(machine), force).await,
        Action::Reboot { force } => return switch(Goal::Reboot(machine), force).await,
        Action::TakeSnapshot { snapshot } => Take(snapshot.unwrap_or_else(snapshots::default_name)),
        Action::RollBack { snapshot } => RollBackTo(snapshot),
        Action::DeleteSnapshot { snapshot } => Delete(snapshot),
    };
    snapshots::call(&machine, Some(on_snapshot)).await.map(|_| json!({}))
}

/// There is no run if the machine is that way already.
async fn switch(goal: Goal, force: bool) -> anyhow::Result<Value> {
    let mut client = client::connect_at(Pace::Patient).await?;
    let plan = execution::plan_for(&mut client, goal, force).await?;
    execution::refuse_loss(&plan)?;
    let run = if plan.changes.is_empty() { None } else { Some(execution::begin(&mut client, &plan, None).await?) };
    Ok(json!({"run": run, "notices": plan.notices}))
}
