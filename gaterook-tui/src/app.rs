//! The dashboard's state.

use crate::data::Data;
use crate::dialog::Dialog;
use crate::link::{Link, Stale};
use crate::screens::{Key, Subject, Tab};
use futures_util::stream::{LocalBoxStream, SelectAll};
use gaterook_api::{Admin, Home};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, HashMap};

/// With no key pressed for this long, the passphrase is forgotten.
const IDLE: SignedDuration = SignedDuration::from_hours(1);

pub type Update = Box<dyn FnOnce(&mut App)>;

pub struct App {
    pub home: Home,
    pub admin: Admin,
    pub link: Link,
    pub stale: Stale,
    /// All that is awaited of the daemon.
    pub tasks: SelectAll<LocalBoxStream<'static, Update>>,
    pub data: Data,

    pub tab: Tab,
    cursors: BTreeMap<Tab, Cursor>,
    /// Those of the frame that is on the screen.
    pub keys: Vec<Key>,
    pub dialog: Option<Dialog>,
    /// How much of each request has been on the screen, by its digest.
    pub readings: HashMap<String, Reading>,
    /// What was last typed into each form that remembers.
    pub drafts: HashMap<String, Vec<String>>,
    pub insight_hours: u8,
    pub toast: Option<Toast>,
    pub caption: Option<String>,
    pub alert: Option<String>,
    pub last_key: Timestamp,
    pub quits: bool,
}

/// Where one screen's list and detail stand.
#[derive(Default)]
pub struct Cursor {
    pub subject: Option<Subject>,
    /// The rows that were last drawn.
    pub rows: Vec<Subject>,
    /// A list with the newest first follows its top until this is set.
    pub has_moved: bool,
    pub column: usize,
    pub offset: usize,
    pub scroll: usize,
    pub page: usize,
    pub search: String,
}

#[derive(Default, Clone, Copy)]
pub struct Reading {
    pub width: usize,
    /// Counted from the top, with no gap.
    pub seen: usize,
    pub is_whole: bool,
}

pub struct Toast {
    pub text: String,
    pub is_bad: bool,
    at: Timestamp,
}

impl App {
    pub fn new(home: Home) -> Self {
        let (stale, tasks, cursors, keys, dialog, readings, drafts, toast, caption, alert, quits) = Default::default();
        let now = Timestamp::now();
        Self {
            admin: Admin::new(home.clone(), None),
            home,
            link: Link::SignedOut(None),
            stale,
            tasks,
            data: Data { now, ..Data::default() },
            tab: Tab::Approvals,
            cursors,
            keys,
            dialog,
            readings,
            drafts,
            insight_hours: 1,
            toast,
            caption,
            alert,
            last_key: now,
            quits,
        }
    }

    pub fn cursor(&mut self) -> &mut Cursor {
        self.cursors.entry(self.tab).or_default()
    }

    pub fn selected(&self, tab: Tab) -> Option<&Subject> {
        self.cursors.get(&tab)?.subject.as_ref()
    }

    pub fn column(&self) -> usize {
        self.cursors.get(&self.tab).map_or(0, |cursor| cursor.column)
    }

    pub fn open(&mut self, tab: Tab) {
        self.tab = tab;
        self.stale.insights.now |= tab == Tab::Insights;
    }

    pub fn select(&mut self, tab: Tab, subject: Subject) {
        self.open(tab);
        let cursor = self.cursor();
        (cursor.subject, cursor.scroll, cursor.has_moved) = (Some(subject), 0, true);
    }

    pub fn say(&mut self, text: impl ToString) {
        self.toast = Some(Toast { text: text.to_string(), is_bad: false, at: self.data.now });
    }

    pub fn complain(&mut self, text: impl ToString) {
        self.toast = Some(Toast { text: text.to_string(), is_bad: true, at: self.data.now });
    }

    /// Once a second. Bad news stays until the next key.
    pub fn tick(&mut self) {
        let now = self.data.now;
        self.toast.take_if(|toast| !toast.is_bad && now.duration_since(toast.at).as_secs() >= 6);
        self.readings.retain(|digest, _| self.data.queue.iter().any(|request| request.digest == *digest));
        match self.link {
            Link::SignedOut(_) => self.peek(),
            _ if now.duration_since(self.last_key) >= IDLE => {
                self.sign_out(Some("It locked after an idle hour.".into()))
            }
            _ => self.stale.ripen(now.as_second()),
        }
    }
}
