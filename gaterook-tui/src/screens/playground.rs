//! A call as an agent would make it.

use super::{Focus, Listing, Subject};
use crate::app::App;
use crate::data::Tried;
use crate::dialog::{Field, Form};
use crate::draw::style;
use gaterook_api::routes::{Explain, Play, Trial};
use gaterook_api::{Failure, FailureKind, ParamView, show};
use gaterook_config::{Mode, Name, ToolRef};
use ratatui::style::Stylize;
use serde_json::{Map, Value};

pub fn listing(app: &App) -> Listing {
    let (setup, empty) =
        (&app.data.setup, "There is no tool to try yet. Add a connection on 3, and then an endpoint on 4.");
    let mut listing = Listing::new("Tools", &["ENDPOINT", "ENV", "TOOL", "MODE"], empty);
    for ((name, tools), endpoint) in setup.tools.iter().zip(setup.config.endpoints.values()) {
        for (tool, view) in tools.iter().filter(|(_, view)| view.mode != Mode::Off) {
            let cells = vec![
                name.to_string().into(),
                style::env(endpoint.env),
                tool.to_string().into(),
                style::mode(view.mode),
            ];
            listing.rows.push((Subject::Tool(name.clone(), tool.clone()), cells));
        }
    }
    listing
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let Subject::Tool(endpoint, tool) = subject? else { return None };
    let view = app.data.setup.tools.get(endpoint)?.get(tool)?;
    for (key, name, runs) in [('\n', "call", true), ('e', "explain", false)] {
        let (endpoint, tool, params) = (endpoint.clone(), tool.clone(), view.params.clone());
        focus.key(key, name, move |app| form(app, endpoint, tool, params, runs));
    }
    focus.title = "What the agent would see".into();
    match app.data.trial.as_ref().filter(|(tried, _)| Some(tried) == subject).map(|(_, tried)| tried) {
        None => focus.text(&format!(
            "{}\n\nEnter calls it for real, as client `playground`. e only shows the decision.",
            view.description
        )),
        Some(Tried::Explained(explanation)) => {
            focus.title = "What would become of it".into();
            focus.text(&show::explanation(explanation));
        }
        Some(Tried::Played(played)) => {
            focus.text(&show::result(&played.result));
            if played.result.get("rows").is_some() {
                focus.lines.extend(["".into(), "As it is sent:".dim().into(), show::json(&played.result).into()]);
            }
        }
    }
    None
}

fn form(app: &mut App, endpoint: Name, tool: ToolRef, params: Vec<ParamView>, runs: bool) {
    let (title, draft) = (format!("{} {tool} on {endpoint}", if runs { "Call" } else { "Explain" }), tool.to_string());
    let typed = app.drafts.get(&draft).into_iter().flatten().map(String::as_str).chain(std::iter::repeat(""));
    let fields = params
        .iter()
        .zip(typed)
        .map(|(param, typed)| Field::text(&param.name, typed).hint(&param.description))
        .collect();
    let submit = move |app: &mut App, values: &[&str]| {
        app.drafts.insert(draft.clone(), values.iter().map(|&value| value.into()).collect());
        let call = Trial {
            endpoint: endpoint.clone(),
            tool: tool.tool.to_string(),
            arguments: arguments(&tool, &params, values)?,
        };
        let subject = Subject::Tool(endpoint.clone(), tool.clone());
        app.cursor().scroll = 0;
        match runs {
            true => app.send(Play { call }, |app, played| app.data.trial = Some((subject, Tried::Played(played)))),
            false => app.send(Explain { call }, |app, told| app.data.trial = Some((subject, Tried::Explained(told)))),
        }
        Ok(())
    };
    Form::new(title, fields, submit).optional().open(app);
}

fn arguments(tool: &ToolRef, params: &[ParamView], values: &[&str]) -> Result<Map<String, Value>, Failure> {
    let argument = |(param, &value): (&ParamView, &&str)| {
        let wrong = |_| FailureKind::Invalid.because(format!("`{}` is JSON, such as 5, true or {{}}.", param.name));
        Ok((param.name.clone(), if param.is_text { value.into() } else { value.parse().map_err(wrong)? }))
    };
    let given = params.iter().zip(values).filter(|(_, value)| !value.trim().is_empty()).map(argument);
    given.chain([Ok(("connection".into(), tool.connection.as_str().into()))]).collect()
}
