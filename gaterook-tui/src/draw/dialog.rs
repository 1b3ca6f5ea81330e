//! Dialogs sit at the bottom, so that what they are about stays in view.

use super::text::{inert, wrapped};
use super::{bars, style};
use crate::app::App;
use crate::dialog::{Dialog, Field, Form, Kind};
use crate::input::EVERYWHERE;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{BorderType, Clear, Padding, Paragraph};

pub fn toast(app: &App) -> Option<Span<'static>> {
    app.toast.as_ref().map(|toast| if toast.is_bad { style::bad(&toast.text) } else { toast.text.clone().bold() })
}

/// One that is too long for the footer gets a box.
pub fn toast_covers(app: &App, width: u16) -> bool {
    toast(app).is_some_and(|toast| inert(toast.into()).width() > usize::from(width))
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, app: &App) {
    let width = usize::from(area.width - 4);
    let (title, lines, is_grave) = match &app.dialog {
        Some(Dialog::Question { title, lines, is_grave, .. }) => (title.clone(), lines.clone(), *is_grave),
        Some(Dialog::Form(form)) => (form.title.clone(), form_lines(form, width), false),
        Some(Dialog::Help) => ("Keys".into(), help(app), false),
        None if toast_covers(app, area.width) => {
            ("Any key closes this".into(), vec![toast(app).into_iter().collect()], false)
        }
        Some(Dialog::Search) | None => return,
    };
    let lines = wrapped(lines, width);
    let height = area.height.min(lines.len().min(1000) as u16 + 2);
    let area = Rect { y: area.bottom() - height, height, ..area };
    let border = if is_grave { Style::new().red() } else { Style::new().cyan() };
    let block =
        style::block(title.bold()).border_type(BorderType::Thick).border_style(border).padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn help(app: &App) -> Vec<Line<'static>> {
    let line = |key: &str, name: &str| Line::from(vec![format!("{key:<18}").cyan().bold(), name.to_owned().into()]);
    let own = app.keys.iter().map(|key| line(&bars::label(key), key.name));
    own.chain([Line::default()]).chain(EVERYWHERE.iter().map(|(key, name)| line(key, name))).collect()
}

fn form_lines(form: &Form, width: usize) -> Vec<Line<'static>> {
    let labels = form.fields.iter().map(|field| field.label.len()).max().unwrap_or(0) + 2;
    let mut lines = Vec::from_iter((!form.about.is_empty()).then(|| Line::from(form.about.clone())));
    for (i, field) in form.fields.iter().enumerate() {
        let (label, has_focus) = (format!("{:<labels$}", field.label), i == form.focus);
        let label = if has_focus { label.cyan().bold() } else { label.into() };
        lines.push([label].into_iter().chain(value(field, has_focus, width.saturating_sub(labels + 3))).collect());
    }
    lines.extend(match (&form.failure, &form.fields[form.focus].hint) {
        _ if form.ticket.is_some() => Some("Working…".dim().into()),
        (Some(failure), _) => Some(style::bad(failure).into()),
        (_, hint) => (!hint.is_empty()).then(|| hint.clone().dim().into()),
    });
    lines
}

/// A long one shows what is around the caret.
fn value(field: &Field, has_focus: bool, room: usize) -> Vec<Span<'static>> {
    let shown = |c: char| if matches!(field.kind, Kind::Secret) { '•' } else { c };
    if let Kind::Choice(_) = field.kind {
        let choice = Span::raw(field.value.to_string());
        return vec!["◀ ".dim(), if has_focus { choice.reversed() } else { choice }, " ▶".dim()];
    }
    let (before, after) = field.value.split_at(field.caret);
    let (room, length) = (if has_focus { room * 4 } else { room }, before.chars().count());
    let skipped = length.saturating_sub(room);
    let before: String =
        (skipped > 0).then_some('…').into_iter().chain(before.chars().skip(skipped).map(shown)).collect();
    let mut after = after.chars().map(shown).take(room - (length - skipped) + 1);
    let caret = Span::raw(after.next().unwrap_or(' ').to_string());
    vec![before.into(), if has_focus { caret.reversed() } else { caret }, after.collect::<String>().into()]
}
