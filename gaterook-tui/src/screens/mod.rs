//! Each screen is a list, and a focus on the selected row. The footer, the help and the keyboard share its keys.

pub mod activity;
pub mod approvals;
mod clients;
mod connections;
mod endpoints;
pub mod insights;
pub mod overview;
mod playground;
mod policies;
mod request;
mod sign_in;

use crate::app::{App, Update};
use crossterm::event::KeyCode;
use gaterook_api::CallId;
use gaterook_config::{Name, ToolRef, words};
use ratatui::text::{Line, Span};

words! {
    Tab {
        Approvals = "Approvals",
        Overview = "Overview",
        Connections = "Connections",
        Endpoints = "Endpoints",
        Policies = "Policies",
        Clients = "Clients",
        Activity = "Activity",
        Insights = "Insights",
        Playground = "Playground",
    }
}

/// What a row stands for. The selection is one of these and not a position, so no new row can move it.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Call(CallId),
    SignIn(CallId),
    Record(u64),
    Named(Name),
    /// An endpoint, and one of its connections.
    Offer(Name, Name),
    Tool(Name, ToolRef),
    Limit(&'static str),
}

#[derive(Default)]
pub struct Listing {
    pub title: String,
    pub heading: Vec<String>,
    pub rows: Vec<(Subject, Vec<Span<'static>>)>,
    /// What to do next, if there are no rows.
    pub empty: String,
    /// In a grid, the first column that can be selected.
    pub grid_from: Option<usize>,
}

#[derive(Default)]
pub struct Focus {
    pub title: Line<'static>,
    pub lines: Vec<Line<'static>>,
    pub keys: Vec<Key>,
    pub is_prod: bool,
    /// The digest of a request that has to be read to its end.
    pub to_read: Option<String>,
}

pub struct Key {
    pub code: KeyCode,
    pub name: &'static str,
    pub act: Update,
}

impl Subject {
    pub fn call(&self) -> Option<CallId> {
        if let Self::Call(id) = self { Some(*id) } else { None }
    }
}

impl Listing {
    fn new(title: impl ToString, heading: &[&str], empty: &str) -> Self {
        let heading = heading.iter().map(|&name| name.into()).collect();
        Self { title: title.to_string(), heading, empty: empty.into(), ..Self::default() }
    }
}

impl Focus {
    /// `\n` stands for Enter.
    fn key(&mut self, key: char, name: &'static str, act: impl FnOnce(&mut App) + 'static) {
        let code = if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) };
        self.keys.push(Key { code, name, act: Box::new(act) });
    }

    fn text(&mut self, text: &str) {
        self.lines.extend(text.lines().map(|line| Line::raw(line.to_owned())));
    }
}

impl Tab {
    pub fn listing(self, app: &App) -> Listing {
        match self {
            Self::Approvals => approvals::listing(app),
            Self::Overview => overview::listing(app),
            Self::Connections => connections::listing(app),
            Self::Endpoints => endpoints::listing(app),
            Self::Policies => policies::listing(app),
            Self::Clients => clients::listing(app),
            Self::Activity => activity::listing(app),
            Self::Insights => Listing::default(),
            Self::Playground => playground::listing(app),
        }
    }

    pub fn focus(self, app: &App, width: usize) -> Focus {
        let (mut focus, subject) = (Focus::default(), app.selected(self));
        match self {
            Self::Approvals => approvals::focus(app, subject, width, &mut focus),
            Self::Overview => overview::focus(app, subject, &mut focus),
            Self::Connections => connections::focus(app, subject, &mut focus),
            Self::Endpoints => endpoints::focus(app, subject, &mut focus),
            Self::Policies => policies::focus(app, subject, &mut focus),
            Self::Clients => clients::focus(app, subject, &mut focus),
            Self::Activity => activity::focus(app, subject, &mut focus),
            Self::Insights => insights::focus(&mut focus),
            Self::Playground => playground::focus(app, subject, &mut focus),
        };
        focus
    }
}
