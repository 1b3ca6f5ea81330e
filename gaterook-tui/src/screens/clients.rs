use super::{Focus, Listing, Subject, Tab, activity};
use crate::app::App;
use crate::dialog::Dialog;
use crate::draw::style::labelled;
use gaterook_api::routes::RevokeClient;
use gaterook_api::search::Filter;
use gaterook_api::{ClientView, show};
use ratatui::style::Stylize;
use ratatui::text::Span;

pub fn listing(app: &App) -> Listing {
    let row = |client: &ClientView| {
        let cells = [
            client.name.to_string(),
            client.endpoint.to_string(),
            show::client_state(client),
            show::time(client.created_at),
        ];
        (
            Subject::Named(client.name.clone()),
            cells.map(|cell| if client.is_valid() { Span::raw(cell) } else { cell.dim() }).into(),
        )
    };
    let empty =
        "No AI app has access yet. `gaterook client add NAME --endpoint ENDPOINT` prints the entry for its settings.";
    Listing {
        rows: app.data.setup.clients.iter().map(row).collect(),
        ..Listing::new("Clients", &["NAME", "ENDPOINT", "STATE", "ADDED"], empty)
    }
}

pub fn focus(app: &App, subject: Option<&Subject>, focus: &mut Focus) -> Option<()> {
    let (setup, Subject::Named(name)) = (&app.data.setup, subject?) else { return None };
    let client = setup.clients.iter().find(|client| client.name == *name)?;
    let reached = setup.config.endpoints.get(&client.endpoint).filter(|_| client.is_valid());
    focus.title = name.to_string().into();
    focus.lines = vec![labelled("Reaches", show::list(reached.iter().flat_map(|endpoint| &endpoint.connections)))];
    if let Some(signed_in) = &client.signed_in {
        focus.lines.push(labelled("App", show::remote::app(&signed_in.app)));
        focus.lines.push(labelled("Through", signed_in.resource.clone()));
    }
    focus.lines.extend(client.revoked_at.map(|at| labelled("Revoked", show::time(at))));
    let (name, client_filter) = (name.clone(), Filter { client: Some(name.clone()), ..Filter::default() });
    focus.key('\n', "its calls", |app| {
        app.open(Tab::Activity);
        activity::refilter(app, |filter| *filter = client_filter);
    });
    if client.is_valid() {
        focus.key('x', "revoke", move |app| {
            let detail = "Its access ends at once and for good, in open sessions too.";
            Dialog::ask(app, format!("Revoke {name}?"), vec![detail.into()], true, |app| {
                app.send(RevokeClient { name: name.clone() }, move |app, ()| app.say(format!("Revoked {name}.")));
            });
        });
    }
    None
}
