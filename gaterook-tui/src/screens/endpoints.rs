//! The grid of modes: a row for each connection of each endpoint, and a column for each tool.

use super::{Focus, Listing, Subject, overview};
use crate::app::App;
use crate::dialog::{Field, Form};
use crate::draw::style::{self, labelled};
use gaterook_api::routes::Bypass;
use gaterook_api::{FailureKind, Pausable, SetupView, show};
use gaterook_config::{Endpoint, Env, Mode, Name, ToolRef};
use std::collections::BTreeSet;

const MODES: &str =
    "off: not listed. read-only: reads run, the rest waits. approval: all of it waits. bypass: all of it runs.";

fn tools(setup: &SetupView) -> BTreeSet<&Name> {
    setup.tools.values().flat_map(|tools| tools.keys()).map(|tool| &tool.tool).collect()
}

pub fn listing(app: &App) -> Listing {
    let setup = &app.data.setup;
    let mut listing =
        Listing::new("Modes", &["ENDPOINT", "CONNECTION"], "There is no endpoint yet. Press a to add one.");
    listing.heading.extend(
        tools(setup).iter().map(|tool| tool.as_str().split_once('_').map_or(tool.as_str(), |(_, rest)| rest).into()),
    );
    for (name, endpoint) in &setup.config.endpoints {
        for connection in &endpoint.connections {
            let mode = |tool: &Name| {
                let view =
                    setup.tools.get(name)?.get(&ToolRef { connection: connection.clone(), tool: tool.clone() })?;
                let mode = style::mode(view.mode);
                Some(view.until.map_or(mode.clone(), |end| {
                    mode.content(format!("bypass {}", style::clock(end.duration_since(app.data.now))))
                }))
            };
            let modes = tools(setup).into_iter().map(|tool| mode(tool).unwrap_or_default());
            let cells = [name.to_string().into(), connection.to_string().into()].into_iter().chain(modes);
            listing.rows.push((Subject::Offer(name.clone(), connection.clone()), cells.collect()));
        }
    }
    Listing { grid_from: Some(2), ..listing }
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let setup = &app.data.setup;
    let selected = subject.and_then(|subject| {
        let Subject::Offer(name, connection) = subject else { return None };
        let tool =
            ToolRef { connection: connection.clone(), tool: tools(setup).into_iter().nth(app.column())?.clone() };
        Some((name, setup.config.endpoints.get(name)?, setup.tools.get(name)?.get(&tool)?, tool))
    });
    if let Some((name, endpoint, view, tool)) = selected {
        (focus.title, focus.is_prod) =
            (vec![style::env(endpoint.env), format!(" {name}: {tool}").into()].into(), endpoint.env == Env::Prod);
        let state = show::state(setup, Pausable::Endpoint(name.clone()));
        let limits = view.limits.entries().into_iter().map(|(key, value)| format!("{key}={value}"));
        focus.lines = vec![
            labelled("Mode", style::mode(view.mode)),
            labelled(
                "Endpoint",
                style::switch(state).content(format!("{state}{}", if endpoint.read_only { ", read-only" } else { "" })),
            ),
            labelled("Tool", view.description.clone()),
            labelled("Limits", show::list(limits)),
        ];
        let ([one, other], mode, is_prod) = ([(); 2].map(|()| (name.clone(), tool.clone())), view.mode, focus.is_prod);
        focus.key('\n', "set mode", move |app| set_mode(app, one, mode, is_prod));
        if !is_prod && !endpoint.read_only {
            focus.key('b', "bypass for a while", move |app| bypass(app, other.0, other.1));
        }
        overview::switch(app, focus, ('p', ["pause", "resume"]), Pausable::Endpoint(name.clone()));
    }
    focus.key('a', "add", add);
    None
}

fn set_mode(app: &mut App, (endpoint, tool): (Name, ToolRef), mode: Mode, is_prod: bool) {
    let title = format!("The mode of {tool} on {endpoint}");
    let submit = move |app: &mut App, values: &[&str]| {
        let (mode, endpoint, tool) = (values[0].parse()?, endpoint.clone(), tool.clone());
        if !is_prod || mode != Mode::Bypass {
            save_mode(app, endpoint, tool, mode, false);
            return Ok(());
        }
        let about = format!("Calls of {tool} on PROD will run with no review. Type `{endpoint}` to go on.");
        let confirm = move |app: &mut App, typed: &[&str]| {
            if typed[0].trim() != endpoint.as_str() {
                return Err(FailureKind::Invalid.because("That is not the endpoint's name."));
            }
            save_mode(app, endpoint.clone(), tool.clone(), mode, true);
            Ok(())
        };
        Form::new("Bypass on PROD", vec![Field::text("Endpoint", "")], confirm).about(about).open(app);
        Ok(())
    };
    Form::new(title, vec![Field::choice("Mode", Mode::ALL, mode)], submit).about(MODES).open(app);
}

/// A mode that is set for good also ends a temporary bypass.
fn save_mode(app: &mut App, endpoint: Name, tool: ToolRef, mode: Mode, is_confirmed: bool) {
    let mut config = app.data.setup.config.clone();
    config.endpoints.entry(endpoint.clone()).and_modify(|endpoint| _ = endpoint.modes.insert(tool.clone(), mode));
    app.apply(config, is_confirmed.then(|| endpoint.clone()), |app| {
        app.send(Bypass { endpoint, tool, period: None }, |_, _| ())
    });
}

pub fn bypass(app: &mut App, endpoint: Name, tool: ToolRef) {
    let about = format!(
        "Later calls of {tool} through {endpoint} run with no review, until it lapses. One that waits still needs your decision."
    );
    let submit = move |app: &mut App, values: &[&str]| {
        let (period, done) = (
            Some(values[0].trim().parse()?),
            format!("{tool} is in bypass for {}. Setting its mode on 4 ends that.", values[0]),
        );
        app.send(Bypass { endpoint: endpoint.clone(), tool: tool.clone(), period }, |app, _| app.say(done));
        Ok(())
    };
    // It starts empty, so that Enter alone lifts no review.
    Form::new("Temporary bypass", vec![Field::text("For", "").hint("As in 15m. From 1m to 24h")], submit)
        .about(about)
        .open(app);
}

fn add(app: &mut App) {
    let connections = &app.data.setup.config.connections;
    let Some(first) = connections.keys().next() else { return app.complain("Add a connection first, on 3.") };
    let fields = vec![
        Field::text("Name", "").hint("As in debug. The name of an endpoint that exists adds the connection to it"),
        Field::choice("Connection", connections.keys(), first).hint("← and → choose"),
    ];
    let submit = |app: &mut App, values: &[&str]| {
        let (name, connection, mut config): (Name, Name, _) =
            (values[0].trim().parse()?, values[1].parse()?, app.data.setup.config.clone());
        let env = config.connections.get(&connection).map_or(Env::Prod, |connection| connection.env);
        config.endpoints.entry(name).or_insert(Endpoint::new(env, BTreeSet::new())).connections.insert(connection);
        app.apply(config, None, |_| ());
        Ok(())
    };
    Form::new("Add an endpoint", fields, submit).open(app);
}
