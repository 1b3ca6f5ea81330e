//! The dashboard in a pseudo-terminal of 132 by 40, with a request waiting.

use crate::harness::*;
use crate::{middle, report};
use std::time::{Duration, Instant};

pub fn run(rook: &Rook) {
    rook.agent().propose(SHIP);
    let until = |dashboard: &Terminal, text: &str, started: Instant| {
        while !dashboard.screen().contains(text) {
            std::thread::sleep(Duration::from_micros(200));
        }
        started.elapsed()
    };
    // The program that lends it the terminal takes time too, so the clock starts when a shell is let go.
    let open = || {
        let (tui, mut shell) = (rook.operator(&["tui"]), std::process::Command::new("/bin/sh"));
        shell.args(["-c", r#"echo ready; read -r _; exec "$@""#, "sh"]).arg(tui.get_program()).args(tui.get_args());
        let mut dashboard = Terminal::of_size(shell.current_dir(tui.get_current_dir().unwrap()), 132, 40);
        dashboard.expect("ready").press("\n");
        let started = Instant::now();
        let times = ["Playground", "undone"].map(|text| until(&dashboard, text, started));
        let started = Instant::now();
        let activity = until(dashboard.press("7"), "Timeline", started);
        (dashboard, [times[0], times[1], activity])
    };
    let runs: Vec<_> = (0..11).map(|_| open().1).collect();
    for (i, what) in ["first frame", "the waiting request and its effect", "a key opens Activity"].iter().enumerate() {
        report(&format!("dashboard: {what}"), middle(runs.iter().map(|times| times[i]).collect()));
    }

    let (mut dashboard, _) = open();
    let schedule = format!("/proc/{}/schedstat", dashboard.pid().as_raw_nonzero());
    let busy = || std::fs::read_to_string(&schedule).ok()?.split(' ').next()?.parse::<f64>().ok();
    for (key, screen) in [("1", "Approvals"), ("7", "Activity")] {
        dashboard.press(key);
        let before = busy();
        std::thread::sleep(Duration::from_secs(10));
        let share = busy().zip(before).map_or(f64::NAN, |(after, before)| (after - before) / 1e8);
        println!("  {:<64}{share:>9.2} % of a core", format!("dashboard: idle on {screen}"));
    }
}
