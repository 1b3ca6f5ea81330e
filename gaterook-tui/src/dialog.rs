//! What takes the keyboard away from a screen. Only a key opens one, and only a key or its own answer closes it.

use crate::app::{App, Update};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use gaterook_api::Failure;
use ratatui::text::Line;
use std::rc::Rc;
use zeroize::Zeroizing;

/// The longest statement that a tool takes.
const MAX_FIELD_BYTES: usize = 256 << 10;

pub enum Dialog {
    /// `y` says yes, and any other key no.
    Question {
        title: String,
        lines: Vec<Line<'static>>,
        is_grave: bool,
        yes: Update,
    },
    Form(Form),
    /// What is being typed after `/`.
    Search,
    Help,
}

type Submit = Rc<dyn Fn(&mut App, &[&str]) -> Result<(), Failure>>;

pub struct Form {
    pub title: String,
    pub about: String,
    pub fields: Vec<Field>,
    pub focus: usize,
    /// Its later fields can be left as they are, so Enter submits from any.
    pub is_optional: bool,
    pub failure: Option<String>,
    /// Set while the daemon has what was submitted.
    pub ticket: Option<Rc<()>>,
    submit: Submit,
}

pub struct Field {
    pub label: String,
    pub hint: String,
    pub kind: Kind,
    pub value: Zeroizing<String>,
    /// In bytes.
    pub caret: usize,
}

pub enum Kind {
    Text,
    Secret,
    Choice(Vec<String>),
}

impl Field {
    pub fn text(label: &str, value: impl ToString) -> Self {
        let value = Zeroizing::new(value.to_string());
        Self { label: label.into(), hint: String::new(), kind: Kind::Text, caret: value.len(), value }
    }

    /// With room enough that growing leaves no copy behind.
    pub fn secret(label: &str) -> Self {
        Self { kind: Kind::Secret, value: String::with_capacity(1024).into(), ..Self::text(label, "") }
    }

    pub fn choice<T: ToString>(label: &str, choices: impl IntoIterator<Item = T>, chosen: impl ToString) -> Self {
        Self {
            kind: Kind::Choice(choices.into_iter().map(|choice| choice.to_string()).collect()),
            ..Self::text(label, chosen)
        }
    }

    pub fn hint(self, hint: &str) -> Self {
        Self { hint: hint.into(), ..self }
    }

    fn insert(&mut self, text: &str) {
        if !matches!(self.kind, Kind::Choice(_)) && self.value.len() + text.len() <= MAX_FIELD_BYTES {
            self.value.insert_str(self.caret, text);
            self.caret += text.len();
        }
    }

    fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) {
        if let Kind::Choice(choices) = &self.kind {
            let step = match code {
                KeyCode::Left | KeyCode::Char('h') => choices.len() - 1,
                KeyCode::Right | KeyCode::Char('l' | ' ') => 1,
                _ => return,
            };
            let at = choices.iter().position(|choice| *choice == *self.value).map_or(0, |at| at + step);
            return self.value.clone_from(&choices[at % choices.len()].clone().into());
        }
        let (before, after) = (
            self.value.floor_char_boundary(self.caret.saturating_sub(1)),
            self.value.ceil_char_boundary(self.caret + 1),
        );
        let (cut, caret) = match (code, modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char(c), false) => return self.insert(c.encode_utf8(&mut [0; 4])),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => (before..self.caret, before),
            (KeyCode::Delete, _) => (self.caret..after, self.caret),
            (KeyCode::Char('u'), true) => (0..self.caret, 0),
            (KeyCode::Left, _) => (0..0, before),
            (KeyCode::Right, _) => (0..0, after),
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => (0..0, 0),
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => (0..0, self.value.len()),
            _ => return,
        };
        self.value.replace_range(cut, "");
        self.caret = caret;
    }
}

impl Form {
    pub fn new(
        title: impl ToString,
        fields: Vec<Field>,
        submit: impl Fn(&mut App, &[&str]) -> Result<(), Failure> + 'static,
    ) -> Self {
        let (about, focus, is_optional, failure, ticket) = Default::default();
        Self { title: title.to_string(), about, fields, focus, is_optional, failure, ticket, submit: Rc::new(submit) }
    }

    pub fn about(self, about: impl ToString) -> Self {
        Self { about: about.to_string(), ..self }
    }

    pub fn optional(self) -> Self {
        Self { is_optional: self.fields.len() > 1, ..self }
    }

    pub fn failed(self, failure: Option<String>) -> Self {
        Self { failure, ticket: None, ..self }
    }

    pub fn open(self, app: &mut App) {
        app.dialog = Some(Dialog::Form(self));
    }

    /// A line break that was copied along is no part of it.
    pub fn paste(&mut self, text: &str) {
        let text = Zeroizing::new(text.trim_end_matches(['\r', '\n']).replace("\r\n", "\n").replace('\r', "\n"));
        self.fields[self.focus].insert(&text);
    }

    /// Enter moves on, and on the last field submits.
    pub fn press(mut self, key: KeyEvent, app: &mut App) {
        let count = self.fields.len();
        match key.code {
            _ if self.ticket.is_some() => {}
            KeyCode::Enter if self.is_optional || self.focus + 1 == count => return self.submit(app),
            KeyCode::Enter | KeyCode::Tab | KeyCode::Down => self.focus = (self.focus + 1) % count,
            KeyCode::BackTab | KeyCode::Up => self.focus = (self.focus + count - 1) % count,
            _ => {
                self.fields[self.focus].press(key);
                self.failure = None;
            }
        }
        self.open(app);
    }

    fn submit(self, app: &mut App) {
        let (submit, values) =
            (self.submit.clone(), self.fields.iter().map(|field| field.value.clone()).collect::<Vec<_>>());
        self.failed(None).open(app);
        let done = submit(app, &values.iter().map(|value| value.as_str()).collect::<Vec<_>>());
        if let (Err(failure), Some(Dialog::Form(form))) = (done, &mut app.dialog) {
            form.failure = Some(failure.message);
        }
    }
}

impl Dialog {
    pub fn ask(
        app: &mut App,
        title: impl ToString,
        lines: Vec<Line<'static>>,
        is_grave: bool,
        yes: impl FnOnce(&mut App) + 'static,
    ) {
        app.dialog = Some(Self::Question { title: title.to_string(), lines, is_grave, yes: Box::new(yes) });
    }

    /// If it is a form: stills it, and gives what the answer must show to close it.
    pub fn wait(&mut self) -> Option<Rc<()>> {
        let Self::Form(form) = self else { return None };
        form.ticket.is_none().then(|| form.ticket.insert(Rc::new(())).clone())
    }

    pub fn is_waiting_for(&self, ticket: &Rc<()>) -> bool {
        matches!(self, Self::Form(Form { ticket: Some(own), .. }) if Rc::ptr_eq(own, ticket))
    }
}
