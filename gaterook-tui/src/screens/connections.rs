use super::{Focus, Listing, Subject, Tab, overview};
use crate::app::App;
use crate::dialog::{Field, Form};
use crate::draw::style;
use gaterook_api::routes::{ShowOffer, TestConnection};
use gaterook_api::{Failure, FailureKind, Pausable, show};
use gaterook_config::{Connection, Env, Name, Password};

/// So that a pasted production URL never gets dev's rules by default.
const UNCHOSEN: &str = "choose";

pub fn listing(app: &App) -> Listing {
    let setup = &app.data.setup;
    let row = |(name, connection): (&Name, &Connection)| {
        let state = style::switch(match show::state(setup, Pausable::Connection(name.clone())) {
            "active" if setup.unreviewed.contains_key(name) => "to review",
            state => state,
        });
        let health = style::health(setup.health.get(name));
        let health = health.clone().content(show::one_line(&health.content, 12));
        (
            Subject::Named(name.clone()),
            vec![
                name.to_string().into(),
                style::env(connection.env),
                state,
                health,
                show::one_line(&connection.target(), 200).into(),
            ],
        )
    };
    let listing = Listing::new(
        "Connections",
        &["NAME", "ENV", "STATE", "HEALTH", "URL"],
        "There is no connection yet. Press a to add one.",
    );
    Listing { rows: setup.config.connections.iter().map(row).collect(), ..listing }
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    focus.key('a', "add", form);
    let (setup, Subject::Named(name)) = (&app.data.setup, subject?) else { return None };
    let (connection, tested) = (setup.config.connections.get(name)?, name.clone());
    focus.key('t', "test", move |app| test(app, tested));
    overview::switch(app, focus, ('p', ["pause", "resume"]), Pausable::Connection(name.clone()));
    if connection.is_mcp() {
        let name = name.clone();
        focus.key('d', "diff", move |app| {
            app.send(ShowOffer { name: name.clone() }, |app, offer| app.data.offer = Some((name, offer)))
        });
    }
    if let Some((_, offer)) = app.data.offer.as_ref().filter(|(of, _)| of == name) {
        let differences = show::mcp::differences(connection.mcp.pins(), offer);
        differences.iter().for_each(|(_, told)| focus.text(told));
        focus.text(&match differences.len() {
            0 => "Its tools are as they were reviewed.\n ".into(),
            _ => format!("To offer these: gaterook mcp review {name}\n "),
        });
    }
    focus.lines.push(vec![format!("  {:<20}", "health").into(), style::health(setup.health.get(name))].into());
    focus.text(show::connection(setup, name, connection).split_once('\n')?.1);
    (focus.title, focus.is_prod) =
        (vec![style::env(connection.env), format!(" {name}").into()].into(), connection.env == Env::Prod);
    None
}

fn test(app: &mut App, name: Name) {
    app.say(format!("Logging in to {name}…"));
    app.send(TestConnection { name: name.clone() }, move |app, checkup| match checkup.warnings.is_empty() {
        true => app.say(format!("{name} answers: {}", checkup.server)),
        false => app.complain(format!("{name} answers: {}, but {}.", checkup.server, checkup.warnings.join("; "))),
    });
}

fn form(app: &mut App) {
    let fields = vec![
        Field::text("Name", "").hint("As in shop: a-z, 0-9, _ and -"),
        Field::text("URL", "").hint("postgres://USER@HOST/DATABASE, the same with mysql, or sqlite:FILE"),
        Field::choice("Environment", Env::ALL, UNCHOSEN)
            .hint("← and → choose. Prod has tighter limits, and masks personal data"),
        Field::secret("Password").hint("It goes to the vault, and is never shown. Empty for none"),
    ];
    Form::new("Add a connection", fields, add).open(app);
}

fn add(app: &mut App, values: &[&str]) -> Result<(), Failure> {
    let (name, url): (Name, _) = (values[0].trim().parse()?, values[1].trim().parse()?);
    let env = values[2].parse().map_err(|_| FailureKind::Invalid.because("Choose its environment."))?;
    let (mut connection, mut config) = (Connection::new(url, env), app.data.setup.config.clone());
    connection.password = (!values[3].is_empty()).then(|| Password::Given(values[3].into()));
    connection.settle("".as_ref())?;
    if config.connections.insert(name.clone(), connection).is_some() {
        return Err(FailureKind::Conflict.because(format!("There is a connection `{name}` already.")));
    }
    app.apply(config, None, move |app| {
        app.select(Tab::Connections, Subject::Named(name.clone()));
        test(app, name);
    });
    Ok(())
}
