use super::{style, text::inert};
use crate::app::{App, Cursor};
use crate::dialog::Dialog;
use crate::screens::{Listing, Tab};
use gaterook_api::show::one_line;
use ratatui::Frame;
use ratatui::layout::{Constraint, Flex, Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};

const WIDEST_COLUMN: usize = 32;

/// Applies the search, and settles what is selected. A row that is still there stays so.
pub fn settle(listing: &mut Listing, app: &mut App) {
    let (tab, is_typing, cursor) = (app.tab, matches!(app.dialog, Some(Dialog::Search)), app.cursor());
    if !cursor.search.is_empty() {
        listing.title += &format!(" · /{}", cursor.search);
    }
    if !cursor.search.is_empty() && tab != Tab::Activity {
        let (wanted, kept) = (cursor.search.to_lowercase(), cursor.subject.as_ref().filter(|_| !is_typing));
        listing.rows.retain(|(subject, cells)| {
            Some(subject) == kept || cells.iter().any(|cell| cell.content.to_lowercase().contains(&wanted))
        });
        listing.empty = "Nothing matches. Esc clears the search.".into();
    }
    if is_typing && listing.rows.is_empty() {
        return;
    }
    let was_at = cursor.rows.iter().position(|row| Some(row) == cursor.subject.as_ref());
    cursor.rows = listing.rows.iter().map(|(subject, _)| subject.clone()).collect();
    let follows = tab == Tab::Activity && !cursor.has_moved;
    // One that was chosen and has not come yet is waited for.
    let is_awaited =
        was_at.is_none() && cursor.subject.is_some() && tab == Tab::Connections && cursor.search.is_empty();
    if follows || (!is_awaited && cursor.subject.as_ref().is_none_or(|subject| !cursor.rows.contains(subject))) {
        let subject = cursor.rows.get(was_at.filter(|_| !follows).unwrap_or(0)).or(cursor.rows.last()).cloned();
        if subject != cursor.subject {
            (cursor.subject, cursor.scroll) = (subject, 0);
        }
    }
    cursor.column =
        cursor.column.min(listing.grid_from.map_or(0, |first| listing.heading.len().saturating_sub(first + 1)));
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, listing: Listing, cursor: &mut Cursor) {
    let (count, height) = (listing.rows.len(), usize::from(area.height.saturating_sub(3)).max(1));
    let selected = cursor.rows.iter().position(|row| Some(row) == cursor.subject.as_ref());
    let at = selected.unwrap_or(0);
    cursor.offset = cursor.offset.min(count.saturating_sub(height)).clamp((at + 1).saturating_sub(height), at);
    let shown = &listing.rows[cursor.offset..count.min(cursor.offset + height)];

    let width = |(i, name): (usize, &String)| {
        let widest = shown.iter().map(|(_, cells)| cells[i].width()).chain([name.len()]).max().unwrap_or(0);
        match i + 1 == listing.heading.len() && listing.grid_from.is_none() {
            true => Constraint::Min(12),
            false => Constraint::Length(widest.min(WIDEST_COLUMN) as u16),
        }
    };
    let widths: Vec<_> =
        [Constraint::Length(1)].into_iter().chain(listing.heading.iter().enumerate().map(width)).collect();
    let spacing = if area.width < 100 { 1 } else { 2 };
    let columns = Layout::horizontal(&widths).flex(Flex::Start).spacing(spacing).split(area.inner(Margin::new(1, 1)));
    let row = |(i, (_, cells)): (usize, &(_, Vec<Span<'static>>))| {
        let is_selected = selected == Some(cursor.offset + i);
        let cell = |(column, cell): (usize, &Span<'static>)| match listing.grid_from {
            Some(first) if is_selected && column == first + cursor.column => inert(cell.clone().reversed().into()),
            _ if cell.width() > columns[column + 1].width.into() => {
                cell.clone().content(one_line(&cell.content, columns[column + 1].width.into())).into()
            }
            _ => inert(cell.clone().into()),
        };
        let cells =
            [Line::from(if is_selected { "▶" } else { "" })].into_iter().chain(cells.iter().enumerate().map(cell));
        Row::new(cells).style(if is_selected { Style::new().bold() } else { Style::new() })
    };
    let mut block = style::block(listing.title.clone());
    if count > height {
        block = block.title_bottom(Line::from(format!(" {} of {count} ", at + 1)).right_aligned());
    }
    let heading = Row::new([""].into_iter().chain(listing.heading.iter().map(String::as_str))).dim();
    frame.render_widget(
        Table::new(shown.iter().enumerate().map(row), widths).header(heading).column_spacing(spacing).block(block),
        area,
    );
}
