//! A command on a terminal of its own, as a person would run it.

use super::eventually;
use parking_lot::Mutex;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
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
        // The first terminal that a new session opens becomes its own. Python has the calls for that on any Unix.
        const ADOPT: &str = "import os, sys; os.setsid(); t = os.open(sys.argv[1], os.O_RDWR); \
                             [os.dup2(t, n) for n in (0, 1, 2)]; os.execv(sys.argv[2], sys.argv[2:])";
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut adopter = Command::new("python3");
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
        self.keyboard.write_all(format!("{line}\n").as_bytes()).unwrap();
        self
    }

    /// Types once the echo is off, as a person's slowness would see to.
    pub fn answer_unseen(&mut self, line: &str) -> &mut Self {
        let echoes = || {
            rustix::termios::tcgetattr(&self.keyboard).unwrap().local_modes.contains(rustix::termios::LocalModes::ECHO)
        };
        eventually("the echo went off", || !echoes());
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
            eprintln!("the terminal:\n{}", self.screen());
        }
    }
}
