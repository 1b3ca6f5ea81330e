//! Keys that mean the same on every screen.

use crate::app::App;
use crate::dialog::Dialog;
use crate::link::Link;
use crate::screens::{self, Tab};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use jiff::SignedDuration;

pub const EVERYWHERE: [(&str, &str); 9] = [
    ("1-9  Tab", "go to a screen"),
    ("↑ ↓  k j", "select a row; g and G go to the first and last"),
    ("← →  h l", "select a column"),
    ("Space  PgDn PgUp", "scroll the lower pane by a page; J and K by a line"),
    ("/", "search the list; Esc clears it"),
    ("n", "go to the next request that waits"),
    ("S", "stop all calls, or resume them"),
    ("L", "lock: forget the passphrase"),
    ("q", "quit"),
];

/// A `y` that follows another key sooner than this is a letter of some word, and no answer.
const PAUSE: SignedDuration = SignedDuration::from_millis(400);

impl App {
    pub fn input(&mut self, event: Event) {
        match (event, &mut self.dialog) {
            (Event::Paste(text), Some(Dialog::Form(form))) => form.paste(&text),
            (Event::Paste(text), Some(Dialog::Search)) => self.cursor().search += text.trim(),
            (Event::Key(key), _) if key.kind == KeyEventKind::Press => {
                let has_paused = self.data.now.duration_since(self.last_key) >= PAUSE;
                (self.last_key, self.toast) = (self.data.now, None);
                self.press(key, has_paused);
            }
            _ => {}
        }
    }

    fn press(&mut self, key: KeyEvent, has_paused: bool) {
        let is_plain = !key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        match (self.dialog.take(), key.code) {
            (_, KeyCode::Char('c')) if key.modifiers == KeyModifiers::CONTROL => self.quits = true,
            (_, KeyCode::Esc) if matches!(self.link, Link::SignedOut(_)) => self.quits = true,
            (Some(Dialog::Search) | None, KeyCode::Esc) => {
                self.cursor().search.clear();
                self.searched();
            }
            (Some(Dialog::Question { yes, .. }), KeyCode::Char('y')) if is_plain && has_paused => yes(self),
            (question @ Some(Dialog::Question { .. }), KeyCode::Char('y')) => self.dialog = question,
            (Some(_), KeyCode::Esc) | (Some(Dialog::Help | Dialog::Question { .. }), _) => {}
            (Some(Dialog::Form(form)), _) => form.press(key, self),
            (Some(Dialog::Search), KeyCode::Enter) => self.searched(),
            (Some(Dialog::Search), code) => {
                match code {
                    KeyCode::Char(c) if is_plain => self.cursor().search.push(c),
                    KeyCode::Backspace => _ = self.cursor().search.pop(),
                    _ => {}
                }
                self.dialog = Some(Dialog::Search);
            }
            (None, code) if is_plain => match self.keys.iter().position(|key| key.code == code) {
                Some(at) => (self.keys.swap_remove(at).act)(self),
                None => self.navigate(code),
            },
            (None, KeyCode::Char('d' | 'f')) => self.navigate(KeyCode::PageDown),
            (None, KeyCode::Char('u' | 'b')) => self.navigate(KeyCode::PageUp),
            (None, _) => {}
        }
    }

    /// The audit is searched by the daemon, and every other list here.
    fn searched(&mut self) {
        if self.tab == Tab::Activity {
            let text = Some(self.cursor().search.clone()).filter(|text| !text.is_empty());
            screens::activity::refilter(self, |filter| filter.text = text);
        }
    }

    fn navigate(&mut self, code: KeyCode) {
        let (tabs, tab) = (Tab::ALL.len(), self.tab as usize);
        let cursor = self.cursor();
        let at = cursor.rows.iter().position(|row| Some(row) == cursor.subject.as_ref()).unwrap_or(0);
        match code {
            KeyCode::Down | KeyCode::Char('j') => self.go_to(at + 1),
            KeyCode::Up | KeyCode::Char('k') => self.go_to(at.saturating_sub(1)),
            KeyCode::End | KeyCode::Char('G') => self.go_to(usize::MAX),
            KeyCode::Home | KeyCode::Char('g') => {
                self.go_to(0);
                self.cursor().has_moved = false;
            }
            KeyCode::Right | KeyCode::Char('l') => cursor.column += 1,
            KeyCode::Left | KeyCode::Char('h') => cursor.column = cursor.column.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => cursor.scroll += cursor.page,
            KeyCode::PageUp => cursor.scroll = cursor.scroll.saturating_sub(cursor.page),
            KeyCode::Char('J') => cursor.scroll += 1,
            KeyCode::Char('K') => cursor.scroll = cursor.scroll.saturating_sub(1),
            KeyCode::Tab => self.open(Tab::ALL[(tab + 1) % tabs]),
            KeyCode::BackTab => self.open(Tab::ALL[(tab + tabs - 1) % tabs]),
            KeyCode::Char(digit @ '1'..='9') => self.open(Tab::ALL[digit as usize - '1' as usize]),
            KeyCode::Char('/') if self.tab != Tab::Insights => self.dialog = Some(Dialog::Search),
            KeyCode::Char('?') => self.dialog = Some(Dialog::Help),
            KeyCode::Char('d') if self.tab == Tab::Approvals => screens::approvals::too_late(self),
            KeyCode::Char('n') => screens::approvals::next(self),
            KeyCode::Char('S') => screens::overview::stop_or_resume(self),
            KeyCode::Char('L') => self.sign_out(None),
            KeyCode::Char('q') => self.quits = true,
            _ => {}
        }
    }

    fn go_to(&mut self, row: usize) {
        let rows = &self.cursor().rows;
        let (subject, is_last) = (rows.get(row).or(rows.last()).cloned(), row >= rows.len().saturating_sub(1));
        subject.into_iter().for_each(|subject| self.select(self.tab, subject));
        if let Some(older) =
            self.data.log.older.filter(|_| self.tab == Tab::Activity && is_last && !self.data.log.is_loading)
        {
            self.load_log(older);
        }
    }
}
