//! Each environment's limits.

use super::{Focus, Listing, Subject};
use crate::app::App;
use crate::dialog::{Field, Form};
use crate::draw::style::{self, labelled};
use gaterook_config::{Env, Limits};
use ratatui::style::Stylize;

fn value(limits: Limits, key: &str) -> String {
    limits.entries().into_iter().filter(|(name, _)| *name == key).map(|(_, value)| value).collect()
}

pub fn listing(app: &App) -> Listing {
    let row = |&(key, _): &(&'static str, _)| {
        let cell = |env: &Env| match value(app.data.setup.config.policy(*env), key) {
            own if own == value(Limits::defaults(*env), key) => own.into(),
            own => format!("{own} *").bold(),
        };
        (Subject::Limit(key), [key.into()].into_iter().chain(Env::ALL.iter().map(cell)).collect())
    };
    let listing = Listing::new("Policies (* is not the default)", &["LIMIT", "dev", "stage", "PROD"], "");
    Listing { rows: Limits::MEANINGS.iter().map(row).collect(), grid_from: Some(1), ..listing }
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let (&Subject::Limit(key), &env) = (subject?, Env::ALL.get(app.column())?) else { return None };
    let (_, meaning) = Limits::MEANINGS.iter().find(|(name, _)| *name == key)?;
    let (now, default) = (value(app.data.setup.config.policy(env), key), value(Limits::defaults(env), key));
    focus.title = vec![style::env(env), format!(" {key}").into()].into();
    focus.lines = vec![
        (*meaning).into(),
        labelled("Default", format!("{default}. A connection, an endpoint or a tool can only tighten it.")),
    ];
    let submit = move |app: &mut App, values: &[&str]| {
        let mut config = app.data.setup.config.clone();
        config.policies.entry(env).or_default().set(&format!("{key}={}", values[0]))?;
        config.policies.retain(|_, policy| !policy.is_empty());
        app.apply(config, None, |_| ());
        Ok(())
    };
    let field = Field::text(key, now).hint("Empty goes back to the default");
    focus.key('\n', "edit", move |app| {
        Form::new(format!("The {} policy", gaterook_api::show::env(env)), vec![field], submit).about(meaning).open(app)
    });
    None
}
