//! The dashboard: a thin client of the admin API, live from its event stream.
//!
//! One thread waits for keys and for the daemon at once. A screen says what it lists and which keys apply, and `draw`
//! lays that out. A key acts on the frame that was last drawn, whatever has arrived since.

mod alert;
mod app;
mod data;
mod dialog;
mod draw;
mod input;
mod link;
mod screens;
mod terminal;
#[cfg(test)]
mod tests;

pub use alert::alert;

use app::App;
use crossterm::event::EventStream;
use futures_util::StreamExt;
use gaterook_api::Home;
use jiff::Timestamp;
use secrecy::SecretString;
use std::io;
use std::time::Duration;
use terminal::Terminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

/// What the demo has to say, a sentence at a time.
pub type Captions = UnboundedReceiver<String>;

/// However fast news comes, it is drawn no more often than this.
const FRAME: Duration = Duration::from_millis(16);

/// Asks for the passphrase if it is not given.
pub async fn run(home: Home, passphrase: Option<SecretString>, mut captions: Option<Captions>) -> io::Result<()> {
    let (mut terminal, mut input, mut app) = (Terminal::enter()?, EventStream::new(), App::new(home));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    match passphrase {
        Some(passphrase) => app.sign_in(passphrase),
        None => app.sign_out(None),
    }
    while !app.quits {
        app.data.now = Timestamp::now();
        app.catch_up();
        terminal.show(&mut app)?;
        let (next_frame, mut has_news) = (Instant::now() + FRAME, false);
        loop {
            tokio::select! {
                biased;
                event = input.next() => {
                    app.data.now = Timestamp::now();
                    app.input(event.ok_or(io::ErrorKind::UnexpectedEof)??);
                }
                _ = terminate.recv() => app.quits = true,
                _ = interrupt.recv() => app.quits = true,
                _ = seconds.tick() => app.tick(),
                Some(caption) = async { captions.as_mut()?.recv().await } => app.caption = Some(caption),
                () = sleep_until(next_frame), if has_news => {}
                Some(update) = app.tasks.next() => {
                    update(&mut app);
                    has_news = true;
                    continue;
                }
            }
            break;
        }
    }
    Ok(())
}
