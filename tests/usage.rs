//! What the command does with no daemon.

use std::process::Command;

/// The exit code, and all that was printed.
fn gaterook(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gaterook"));
    let output = command.args(arguments).env_clear().env("HOME", "/nonexistent").output().expect("it runs");
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn a_usage_error_never_repeats_a_url_or_password() {
    const URL: &str = "postgres://app:canary7@localhost/shop";
    for arguments in [
        &["connection", "add", URL][..],
        &["connection", "add", URL, "shop"],
        &["connection", "add", "shop", "sqlite:a", URL],
        &["connection", "add", "shop", URL, "--env", URL],
        &["connection", "add", "shop", URL, "--password=canary7"],
        &["connection", "add", "shop", "postgres://app:can", "canary7@localhost/shop"],
        &["connection", URL],
        &[URL],
    ] {
        let (code, text) = gaterook(arguments);
        assert!(code == Some(2) && !text.contains("canary"), "{arguments:?}: {text}");
    }
}

#[test]
fn with_no_home_it_says_how_to_make_one() {
    let (code, text) = gaterook(&["status"]);
    assert!(code == Some(4) && text.contains("gaterook init"), "{text}");
}

#[test]
fn a_remote_server_gets_no_environment_by_default() {
    let (code, text) = gaterook(&["connection", "add", "shop", "postgres://app@db.invalid/shop", "--yes"]);
    assert!(code == Some(2) && text.contains("--env"), "{text}");
}
