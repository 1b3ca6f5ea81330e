//! Gets the attention of a person who is not looking.

use std::io::{IsTerminal, Write};

/// Rings the terminal's bell, and tells the desktop if there is one.
pub fn alert(headline: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        let _ = terminal.write_all(b"\x07");
    }
    let mut notification = notify_rust::Notification::new();
    notification.appname("Gaterook").summary(headline);
    std::thread::spawn(move || drop(notification.show()));
}
