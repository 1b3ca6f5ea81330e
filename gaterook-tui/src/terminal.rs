//! Takes the terminal over, and gives it back however the dashboard ends.

use crate::app::App;
use crate::{alert, draw};
use crossterm::cursor::Show;
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::execute;
use crossterm::style::Print;
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen, SetTitle};
use ratatui::backend::CrosstermBackend;
use ratatui::style::Color;
use std::io::{self, BufWriter, Stdout};

const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    title: String,
    has_colour: bool,
}

impl Terminal {
    pub fn enter() -> io::Result<Self> {
        let screen = ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let entered = Self { screen, title: String::new(), has_colour };
        // Before the message, which would otherwise go with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        // With bracketed paste, no letter of pasted text is a key.
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, Print(SAVE_TITLE))?;
        Ok(entered)
    }

    pub fn show(&mut self, app: &mut App) -> io::Result<()> {
        self.screen.draw(|frame| {
            draw::frame(frame, app);
            // Left to crossterm, NO_COLOR would take bold and reverse away too.
            for cell in frame.buffer_mut().content.iter_mut().filter(|_| !self.has_colour) {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
        })?;
        let title = match app.data.waiting() {
            0 => "Gaterook".into(),
            waiting => format!("({waiting}) Gaterook"),
        };
        if title != self.title {
            execute!(io::stdout(), SetTitle(&title))?;
            self.title = title;
        }
        app.alert.take().inspect(|headline| alert(headline));
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show, Print(RESTORE_TITLE));
        let _ = terminal::disable_raw_mode();
    }
}
