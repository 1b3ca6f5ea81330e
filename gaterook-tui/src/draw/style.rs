//! Only the terminal's own colours, and of those only the ones that read on both light and dark. Colour never carries
//! a meaning alone.

use gaterook_api::effect::Verb;
use gaterook_api::show::BAR;
use gaterook_api::{Health, State};
use gaterook_config::{Env, Mode};
use jiff::SignedDuration;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType};

pub const CHART: Style = Style::new().cyan();
/// Its line's later parts hang by this much.
pub const LABEL_WIDTH: usize = 10;

const KEYWORDS: &str = "add all and as between by case column conflict create default distinct do else end exists from \
    group having in index insert into is join left like limit merge not null on or order returning select set table \
    then union update using values when where with";
const DESTRUCTIVE: &str = "alter cascade delete drop grant replace revoke truncate";

pub fn good(text: impl Into<String>) -> Span<'static> {
    text.into().green()
}

pub fn bad(text: impl Into<String>) -> Span<'static> {
    text.into().red().bold()
}

pub fn waiting(text: impl Into<String>) -> Span<'static> {
    text.into().magenta().bold()
}

pub fn env(env: Env) -> Span<'static> {
    if env == Env::Prod { bad(" PROD ").reversed() } else { env.as_str().into() }
}

pub fn state(state: State) -> Span<'static> {
    match state {
        State::Pending => waiting("waiting"),
        State::Running => "running".bold(),
        State::Completed => good("completed"),
        State::Failed | State::Unknown => bad(state.as_str()),
        _ => state.as_str().into(),
    }
}

pub fn mode(mode: Mode) -> Span<'static> {
    match mode {
        Mode::Off => "off".dim(),
        Mode::ReadOnly => good("read-only"),
        Mode::Approval => "approval".into(),
        Mode::Bypass => bad("BYPASS"),
    }
}

pub fn switch(state: &'static str) -> Span<'static> {
    if state == "active" { state.into() } else { bad(state) }
}

pub fn health(health: Option<&Health>) -> Span<'static> {
    match health {
        None => "not tried".dim(),
        Some(Health::Up) => good("up"),
        Some(Health::Down(why)) => bad(format!("DOWN: {why}")),
    }
}

pub fn verb(verb: Verb, text: String) -> Span<'static> {
    match verb {
        Verb::Insert => good(text).bold(),
        Verb::Update => text.bold(),
        Verb::Delete => bad(text),
    }
}

pub fn clock(time: SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn labelled(label: &str, text: impl Into<Span<'static>>) -> Line<'static> {
    Line::from(vec![format!("{label:<0$} ", LABEL_WIDTH - 1).dim(), text.into()])
}

pub fn block(title: impl Into<Line<'static>>) -> Block<'static> {
    let mut title = super::text::inert(title.into());
    title.spans.insert(0, " ".into());
    title.spans.push(" ".into());
    Block::bordered().border_type(BorderType::Rounded).title(title)
}

/// Colours quoted SQL. Engines differ on what a comment is, so nothing is ever dimmed as one.
pub fn code(quoted: &str) -> Vec<Line<'static>> {
    let mut in_string = false;
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let line = |line: &str| {
        let (mut spans, mut rest) = (vec![Span::raw(BAR)], line.strip_prefix(BAR).unwrap_or(line));
        while let Some(first) = rest.chars().next() {
            let (opening, is_string) = (usize::from(!in_string), in_string || first == '\'');
            let end = match is_string {
                true => rest[opening..].find('\'').map(|quote| opening + quote + 1),
                false => rest.find(|c| is_word(c) != is_word(first) || c == '\''),
            };
            in_string = is_string && end.is_none();
            let piece;
            (piece, rest) = rest.split_at(end.unwrap_or(rest.len()));
            let among = |words: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(piece));
            spans.push(match piece.to_owned() {
                piece if is_string => piece.green(),
                piece if among(DESTRUCTIVE) => bad(piece),
                piece if among(KEYWORDS) => piece.cyan().bold(),
                piece if first.is_ascii_digit() => piece.magenta(),
                piece => piece.into(),
            });
        }
        Line::from(spans)
    };
    quoted.split('\n').map(line).collect()
}
