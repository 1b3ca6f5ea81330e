//! Lays a screen out: a header, a list, the focus under it, and a footer of keys.

mod bars;
mod dialog;
mod list;
pub mod style;
mod text;

use crate::app::{App, Reading};
use crate::dialog::Dialog;
use crate::link::Link;
use crate::screens::{Focus, Tab, insights};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{BorderType, Padding, Paragraph};
use text::wrapped;

const SMALLEST: (u16, u16) = (50, 16);

pub fn frame(frame: &mut Frame<'_>, app: &mut App) {
    let area = frame.area();
    app.keys.clear();
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        app.dialog.take_if(|dialog| matches!(dialog, Dialog::Question { .. }));
        return frame.render_widget(format!("Needs {}×{}", SMALLEST.0, SMALLEST.1), area);
    }
    let caption = wrapped(app.caption.iter().map(|caption| caption.clone().bold().into()).collect(), area.width.into());
    let heights =
        [Constraint::Length(2), Constraint::Length(caption.len() as u16), Constraint::Fill(1), Constraint::Length(1)];
    let [header, captioned, body, footer] = Layout::vertical(heights).areas(area);
    bars::header(frame, header, app);
    frame.render_widget(Paragraph::new(caption), captioned);
    match &app.link {
        Link::SignedOut(trouble) => notice(frame, body, "Locked", &trouble.clone().unwrap_or_default()),
        Link::Connecting => notice(frame, body, app.tab.as_str(), "Connecting…"),
        Link::Down(why) => notice(frame, body, "No daemon", &format!("{why}. The dashboard reconnects by itself.")),
        Link::Up => screen(frame, body, app),
    }
    bars::footer(frame, footer, app);
    dialog::draw(frame, body, app);
}

pub fn notice(frame: &mut Frame<'_>, area: Rect, title: &str, text: &str) {
    let block = style::block(title.to_owned()).padding(Padding::uniform(1));
    let lines = wrapped(vec![text.to_owned().into()], block.inner(area).width.into());
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn screen(frame: &mut Frame<'_>, area: Rect, app: &mut App) {
    let (tab, mut listing) = (app.tab, app.tab.listing(app));
    list::settle(&mut listing, app);
    let mut focus = tab.focus(app, usize::from(area.width - 4));
    app.keys = std::mem::take(&mut focus.keys);
    // The queue keeps its height, so that an arrival does not shift what is being read.
    let height = match tab {
        Tab::Insights => return insights::draw(frame, area, app),
        _ if listing.rows.is_empty() => return notice(frame, area, &listing.title, &listing.empty),
        Tab::Approvals => (area.height / 5).max(5),
        Tab::Activity => area.height * 11 / 20,
        Tab::Policies => (listing.rows.len() as u16 + 3).min(area.height - 4),
        _ => (listing.rows.len().min(1000) as u16 + 3).min(area.height / 2),
    };
    let [upper, lower] = Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area);
    list::draw(frame, upper, listing, app.cursor());
    pane(frame, lower, focus, app);
}

fn pane(frame: &mut Frame<'_>, area: Rect, focus: Focus, app: &mut App) {
    let mut block = style::block(focus.title).padding(Padding::horizontal(1));
    if focus.is_prod {
        block = block.border_type(BorderType::Double).border_style(Style::new().red()).title_style(Style::reset());
    }
    let (width, height) = (usize::from(block.inner(area).width), usize::from(block.inner(area).height));
    let (lines, is_covered) =
        (wrapped(focus.lines, width), app.dialog.is_some() || dialog::toast_covers(app, area.width));
    let cursor = app.cursor();
    (cursor.scroll, cursor.page) =
        (cursor.scroll.min(lines.len().saturating_sub(height)), height.saturating_sub(1).max(1));
    let (first, end) = (cursor.scroll, lines.len().min(cursor.scroll + height));

    let mut unread = 0;
    if let Some(digest) = focus.to_read {
        let reading = app.readings.entry(digest).or_default();
        if reading.width != width && !reading.is_whole {
            *reading = Reading { width, ..Reading::default() };
        }
        if first <= reading.seen && !is_covered {
            reading.seen = reading.seen.max(end);
            reading.is_whole |= end == lines.len();
        }
        unread = if reading.is_whole || is_covered { 0 } else { lines.len() - reading.seen };
    }
    if unread > 0 {
        app.keys.iter_mut().filter(|key| key.name == "approve").for_each(|key| key.name = "read on");
        let more = format!(" {} to read before you can approve ", gaterook_api::show::count(unread, "more line"));
        block = block.title_bottom(Line::from(style::waiting(more).reversed()).right_aligned());
    } else if lines.len() > height {
        block = block
            .title_bottom(Line::from(format!(" lines {} to {end} of {} ", first + 1, lines.len())).right_aligned());
    }
    frame.render_widget(Paragraph::new(&lines[first..end]).block(block), area);
}
