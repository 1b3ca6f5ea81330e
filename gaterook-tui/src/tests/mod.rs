//! Screens drawn from a fixed state, and keys pressed on them. The end-to-end tests drive the real program.

mod fixture;

use crate::app::App;
use crate::dialog::Dialog;
use crate::link::Link;
use crate::screens::{Subject, Tab};
use crossterm::event::{Event, KeyCode};
use gaterook_api::State;
use jiff::SignedDuration;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

const SIZES: [(u16, u16); 2] = [(80, 24), (132, 40)];

struct Desk {
    app: App,
    size: (u16, u16),
}

impl Desk {
    fn new(app: App) -> Self {
        let mut desk = Self { app, size: SIZES[0] };
        desk.screen();
        desk
    }

    fn screen(&mut self) -> String {
        let mut terminal = Terminal::new(TestBackend::new(self.size.0, self.size.1)).unwrap();
        terminal.draw(|frame| crate::draw::frame(frame, &mut self.app)).unwrap();
        let lines = terminal.backend().buffer().content.chunks(self.size.0.max(1).into());
        lines
            .map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n")
            .collect()
    }

    /// `…` is a pause.
    fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '…' => {
                    self.app.data.now += SignedDuration::from_secs(1);
                    continue;
                }
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                key => KeyCode::Char(key),
            };
            self.app.input(Event::Key(code.into()));
            self.screen();
        }
        self
    }

    fn is_asking(&self) -> bool {
        matches!(self.app.dialog, Some(Dialog::Question { .. }))
    }
}

#[test]
fn each_screen_at_two_sizes() {
    let tabs = Tab::ALL.iter().zip('1'..).map(|(tab, key)| (tab.as_str().to_lowercase(), key.to_string()));
    let dialogs =
        [("cascade", "j"), ("question", " a"), ("form", "3ashop\n\n\nsecret"), ("help", "?"), ("locked", "L")];
    for (name, keys) in tabs.chain(dialogs.map(|(name, keys)| (name.into(), keys.into()))) {
        let screens = SIZES.map(|size| Desk { size, ..Desk::new(fixture::busy()) }.press("0").press(&keys).screen());
        insta::assert_snapshot!(name, screens.join("\n"));
    }
}

#[test]
fn each_empty_screen_says_what_to_do_next() {
    for key in "12346789".chars() {
        let screen = Desk::new(fixture::empty()).press(&key.to_string()).screen();
        assert!(["Press ", "Add ", "`gaterook client add"].iter().any(|advice| screen.contains(advice)), "{screen}");
    }
}

#[test]
fn no_size_and_no_key_breaks_it() {
    for size in [(0, 0), (49, 30), (50, 16), (51, 17), (79, 23), (400, 120)] {
        for (tab, keys) in ('1'..='9').flat_map(|tab| ["\n", "a", "f", "Gllll b", "/é", "?"].map(|keys| (tab, keys))) {
            let screen = Desk { size, ..Desk::new(fixture::busy()) }.press(&format!("{tab}{keys}")).screen();
            assert_eq!(screen.starts_with("Gaterook"), size.0 >= 50, "{screen}");
        }
    }
}

#[test]
fn only_a_and_then_y_approve() {
    let mut desk = Desk::new(fixture::busy());
    desk.press(" \n\nyY").app.input(Event::Paste("ay".into()));
    for no in ["\n", " ", "Y", "n", "f"] {
        assert!(desk.press("a").is_asking() && !desk.press("…").press(no).is_asking());
    }
    desk.press("a").size = (45, 12);
    desk.press("0…y").size = SIZES[0];
    assert!(desk.press("0").app.tasks.is_empty());
    assert_eq!(desk.press("a…y").app.tasks.len(), 1);
    assert!(desk.screen().contains("approving…") && !desk.screen().contains("d deny"));
}

#[test]
fn words_that_were_typed_for_something_else_approve_nothing() {
    for words in ["dunsafe…, t…r…y again", "dn     a…y", "n     away", "     ay"] {
        let mut app = fixture::busy();
        app.data.queue[0].state = if words.starts_with(' ') { State::Pending } else { State::Denied };
        assert!(Desk::new(app).press(words).app.tasks.is_empty(), "{words}");
    }
}

#[test]
fn a_search_that_finds_nothing_keeps_the_selection() {
    let mut desk = Desk::new(fixture::busy());
    let before = desk.press("j").app.selected(Tab::Approvals).cloned();
    assert!(desk.press("/§§\x1b").app.selected(Tab::Approvals) == before.as_ref());
}

#[test]
fn nothing_is_approved_with_a_line_of_it_unseen() {
    let lines: Vec<_> = (0..90).map(|i| format!("step{i}end {}", "x".repeat(i))).collect();
    let mut app = fixture::busy();
    app.data.queue[0].arguments.insert("sql".into(), lines.join("\n").into());
    let mut desk = Desk::new(app);

    // Neither a jump, nor scrolling behind a dialog, nor a new width counts as reading.
    desk.app.cursor().scroll = 1000;
    assert!(!desk.press("0a").is_asking());
    desk.size = (100, 24);
    let mut seen = desk.screen();
    while !desk.press("a").is_asking() {
        seen += &desk.screen();
    }
    assert!((0..90).all(|i| seen.contains(&format!("step{i}end"))));

    desk.press("n").app.data.queue[0].digest = "of a newer effect".into();
    assert!(!desk.press("0a").is_asking());
}

#[test]
fn an_arrival_or_an_expiry_moves_no_selection_and_takes_no_key() {
    let mut desk = Desk::new(fixture::busy());
    let first = Subject::Call(desk.press(" ").app.data.queue[0].id);
    let mut expired = desk.app.data.queue[0].clone();
    desk.app.data.remember(fixture::request(9, "DELETE FROM x"));
    let late = expired.clone();
    expired.state = State::Expired;
    desk.app.data.remember(expired);
    desk.app.data.remember(late);
    for i in 10..40 {
        desk.app.data.remember(gaterook_api::RequestView { state: State::Denied, ..fixture::request(i, "x") });
    }
    desk.app.data.forget_decided(first.call());

    assert!(desk.screen().contains("▶ expired") && desk.app.selected(Tab::Approvals) == Some(&first));
    assert!(desk.press("aaa…y").app.tasks.is_empty());
    desk.press("n");
    assert!(desk.app.selected(Tab::Approvals) == Some(&Subject::Call(desk.app.data.queue[1].id)));
}

#[test]
fn others_text_is_spelt_out_and_stays_behind_its_bar() {
    const NASTY: &str = "a\x1b[2J\u{202e}b\u{200b}\r\nEffect    none";
    let mut app = fixture::busy();
    let request = &mut app.data.queue[0];
    (request.note, request.reason, request.target) = (Some(NASTY.into()), NASTY.into(), NASTY.into());
    request.arguments.insert("sql".into(), NASTY.into());
    request.effect.as_mut().unwrap().impacts[0].samples[0].fields[0].name = NASTY.into();
    app.complain(NASTY);
    let screen = Desk { app, size: SIZES[1] }.screen();
    assert_eq!(screen.matches(r"a\u{1b}[2J\u{202e}b\u{200b}").count(), 8, "{screen}");
    assert_eq!(screen.lines().filter(|line| line.starts_with("║ Effect")).count(), 1);
}

#[test]
fn an_idle_hour_locks_it_and_clears_what_it_showed() {
    let mut desk = Desk::new(fixture::busy());
    for (idle, is_locked) in [(59, false), (60, true)] {
        desk.app.data.now = desk.app.last_key + SignedDuration::from_mins(idle);
        desk.app.tick();
        assert_eq!(
            (matches!(desk.app.link, Link::SignedOut(_)), desk.screen().contains("orders")),
            (is_locked, !is_locked)
        );
    }
    assert!(desk.screen().contains("2 waiting"));
}
