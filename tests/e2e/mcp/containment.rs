//! What a local server cannot reach, and that nothing of it is left.

use crate::harness::*;
use rustix::process::{Pid, test_kill_process};
use std::os::unix::net::UnixListener;

const DENIED: &str = "PermissionError";

#[test]
fn the_sandbox_keeps_a_server_from_the_home_the_sockets_and_the_users_keys() {
    let Fixture { mut rook, directory } = need!(Fixture::new("", ""));
    let (key, note, user) =
        (rook.write("user/.ssh/id", "key"), rook.write("user/docs/note", "note"), rook.home().with_file_name("user"));
    std::os::unix::fs::symlink(&key, user.join("link")).unwrap();
    let (_agent, web) = (UnixListener::bind(user.join("agent")).unwrap(), Web::start(|_| Answer::new(204, "")));
    rook.restart_with(&[("HOME", user.to_str().unwrap())]);
    let (mut agent, home, daemon) = (rook.agent(), rook.home().display().to_string(), rook.pid().as_raw_nonzero());
    let (read, dial) = (
        |path: &str| format!("open('{path}').read()"),
        format!("socket.create_connection(('127.0.0.1', {})) and 'open'", &web.url[17..]),
    );
    let connect = |path: &str| format!("socket.socket(socket.AF_UNIX).connect('{path}')");
    assert_eq!(
        [read(&note), dial.clone(), "open('own', 'w').write('ab')".into()].map(|code| agent.attempt(&code)),
        [DENIED, "open", "2"]
    );

    rook.agree(&["mcp", "edit", "shop", "--read", user.to_str().unwrap(), "--network", "false"]);
    assert_eq!(agent.attempt(&read(&note)), "note");
    for code in [
        dial,
        read(&key),
        format!("os.listdir('{}/.ssh')", user.display()),
        read(&format!("{}/link", user.display())),
        read(&format!("{home}/audit.head")),
        read(&format!("/proc/{daemon}/environ")),
        connect(&format!("{home}/admin.sock")),
        connect(&format!("{home}/agent.sock")),
        connect(&format!("{}/agent", user.display())),
        format!("open('{note}', 'a')"),
        format!("os.link('{key}', '{directory}/copy')"),
        format!("os.kill({daemon}, 0)"),
        "os.kill(os.getppid(), 0)".into(),
    ] {
        let said = agent.attempt(&code);
        assert!(said == DENIED || code.starts_with("os.link") && said == "OSError", "{code}: {said}");
    }
    assert_has!(rook.ok(&["connection", "show", "shop"]), "the network is cut");
    assert_has!(
        rook.fails(1, &["mcp", "edit", "shop", "--read", &format!("{home}/clients"), "--yes"]),
        "cannot be granted"
    );

    let (above, list) = (user.parent().unwrap().to_str().unwrap(), |path: &str| format!("os.listdir('{path}')"));
    rook.agree(&["mcp", "edit", "shop", "--revoke", user.to_str().unwrap()]);
    assert_eq!(agent.attempt(&read(&note)), DENIED);
    assert_has!(rook.fails(1, &["mcp", "edit", "shop", "--revoke", above]), "is not granted");
    rook.agree(&["mcp", "edit", "shop", "--read", above]);
    assert_eq!([&home, note.trim_end_matches("note")].map(|path| agent.attempt(&list(path))), [DENIED, "['note']"]);

    assert_has!(rook.fails(2, &["mcp", "edit", "shop", "--sandbox", "false", "--network", "true"]), "NO SANDBOX");
    rook.agree(&["mcp", "edit", "shop", "--sandbox", "false", "--network", "true"]);
    assert_eq!(agent.attempt(&read(&key)), "key");
}

/// Its warden, itself, and a worker that has left its group, its session and its parent and ignores SIGTERM.
fn family(agent: &mut Agent) -> Vec<Pid> {
    const WORKER: &str = r#"subprocess.check_output(['sh', '-c', 'trap "" TERM HUP; sleep 600 >/dev/null & echo $!'], start_new_session=True)"#;
    let pids = agent.attempt(&format!("f'{{os.getppid()}} {{os.getpid()}} ' + {WORKER}.decode()"));
    pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
}

fn must_end(family: &[Pid]) {
    // One whose parent was killed may wait for a while to be collected.
    let is_a_zombie = |pid: &Pid| {
        std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).is_ok_and(|stat| stat.contains(") Z "))
    };
    eventually("all of it ended", || family.iter().all(|pid| test_kill_process(*pid).is_err() || is_a_zombie(pid)));
}

#[test]
fn after_a_hundred_abandoned_sessions_and_a_killed_daemon_no_process_is_left() {
    let Fixture { mut rook, .. } = need!(Fixture::new("", ""));
    let (all, http) = (family(&mut rook.agent()), Http::of(&rook, "agent"));
    for i in 0..100 {
        let mut agent = if i % 2 == 0 { rook.agent() } else { Agent::http(&http, REVISIONS[3]) };
        assert_eq!(agent.attempt("os.getpid()"), all[1].as_raw_nonzero().to_string());
    }
    assert!(all.iter().all(|pid| test_kill_process(*pid).is_ok()));
    // It does not even notice that its input has closed.
    rook.agent().attempt("__import__('atexit').register(time.sleep, 600)");
    rook.crash();
    must_end(&all);
}

#[test]
fn the_whole_tree_ends_when_it_is_idle_and_when_it_is_removed() {
    let Fixture { rook, .. } = need!(Fixture::new("", "idle = '1s'"));
    must_end(&family(&mut rook.agent()));
    let Fixture { rook, .. } = need!(Fixture::new("", ""));
    let mut agent = rook.agent();
    let all = family(&mut agent);
    rook.ok(&["connection", "remove", "shop", "--yes"]);
    must_end(&all);
}
