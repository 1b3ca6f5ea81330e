//! A command on a terminal of its own, as a person would run it.

use super::eventually;
use parking_lot::Mutex;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcgetwinsize, tcsetwinsize};
use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::Arc;

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen earlier expectations used up.
    read: usize,
}

impl Terminal {
    pub fn run(command: &Command) -> Self {
        Self::of_size(command, 0, 0)
    }

    pub fn of_size(command: &Command, columns: u16, rows: u16) -> Self {
        // The first terminal that a new session opens becomes its own. Python has the calls for that on any Unix.
        const ADOPT: &str = "import os, sys; os.setsid(); t = os.open(sys.argv[1], os.O_RDWR); \
                             [os.dup2(t, n) for n in (0, 1, 2)]; os.execvp(sys.argv[2], sys.argv[2:])";
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        tcsetwinsize(&master, Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let mut adopter = Command::new("python3");
        // No test may notify a real desktop.
        adopter.env("DBUS_SESSION_BUS_ADDRESS", "unix:path=/none").env_remove("NO_COLOR");
        for moved in ["XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"] {
            adopter.env_remove(moved);
        }
        adopter.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        adopter.args(["-c", ADOPT, ptsname(&master, Vec::new()).unwrap().to_str().unwrap()]);
        command.get_current_dir().map(|directory| adopter.current_dir(directory));
        let child = adopter.arg(command.get_program()).args(command.get_args()).spawn().unwrap();

        let (keyboard, screen) = (File::from(master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, shared) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shared.lock().extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, screen, read: 0 }
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).into()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        eventually(&format!("the terminal showed `{text}`"), || self.screen()[self.read..].contains(text));
        self.read += self.screen()[self.read..].find(text).unwrap() + text.len();
        self
    }

    pub fn answer(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\n"))
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// What a terminal would be showing.
    pub fn rendered(&self) -> vt100::Screen {
        let size = tcgetwinsize(&self.keyboard).unwrap();
        let mut parser = vt100::Parser::new(size.ws_row.try_into().unwrap(), size.ws_col.try_into().unwrap(), 0);
        parser.process(&self.screen.lock());
        parser.screen().clone()
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        eventually(&format!("the screen showed `{text}`"), || self.rendered().contents().contains(text));
        self
    }

    /// In the dashboard: reads the selected request to its end, and approves it.
    pub fn approve(&mut self) -> &mut Self {
        self.sees("d deny").press("          ").sees("a approve").press("a").says_yes()
    }

    /// After the pause without which the dashboard takes `y` for part of a word.
    pub fn says_yes(&mut self) -> &mut Self {
        self.sees("y yes");
        std::thread::sleep(std::time::Duration::from_millis(450));
        self.press("y")
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keyboard).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    /// Types once the echo is off, as a person's slowness would see to.
    pub fn answer_unseen(&mut self, line: &str) -> &mut Self {
        eventually("the echo went off", || !self.echoes());
        self.answer(line)
    }

    pub fn exit_code(&mut self) -> i32 {
        eventually("the command ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let is_drawn = self.screen().contains("\x1b[?1049h");
            eprintln!("the terminal:\n{}", if is_drawn { self.rendered().contents() } else { self.screen() });
        }
    }
}
