//! Runbooks, commands, host keys and logins, against OpenSSH.

use crate::harness::server::SSH_AGENT;
use crate::harness::*;
use serde_json::{Value, json};

fn run(agent: &mut Agent, runbook: &str, params: Value) -> Value {
    agent.call("ssh_run", json!({"runbook": runbook, "params": params}))
}

fn script(name: &str, effect: &str, script: &str) -> String {
    format!("{name} = {{ effect = '{effect}', command = ['sh', '-c', {script:?}] }}\n")
}

#[test]
fn any_value_arrives_as_one_unchanged_argument_or_is_refused() {
    const PIECES: &str = "'|\"|\\|$|$(id)|`id`|${HOME}|;|&&|>x|<|*|?|[a]|{a,b}|~|!|!!|#| |  |-|--|+|=|%s|é|日本|a|7|/|..|(|)|{value}|\n|\t|\0|\x1b";
    let sshd = need!(Sshd::new());
    let runbook = "echo = { effect = 'read', command = ['printf', '[%s]', '{value}', '--in={value}'], params.value = { type = 'string', pattern = '(?s).*' } }";
    let pieces: Vec<_> = PIECES.split('|').chain(["|"]).collect();
    for (seed, user) in (0..).zip(&sshd.users) {
        let rook = sshd.serve("", runbook);
        rook.ok(&[
            "connection",
            "edit",
            "shop",
            "--url",
            &sshd.url().replace(&sshd.users[0], user),
            "--key-file",
            &sshd.path("client"),
        ]);
        let (mut agent, mut random) = (rook.agent(), fastrand::Rng::with_seed(seed));
        for _ in 0..300 {
            let value: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let answer = run(&mut agent, "echo", json!({"value": value}));
            match value.starts_with(['-', '+']) || value.contains(char::is_control) {
                true => assert_eq!(answer["status"], "refused", "{value:?}: {answer}"),
                false => assert_eq!(
                    (&answer["stdout"], &answer["stderr"]),
                    (&json!(format!("[{value}][--in={value}]")), &json!("")),
                    "{answer}"
                ),
            }
        }
    }
}

#[test]
fn parameters_are_typed_and_the_reviewer_sees_the_command_line() {
    let sshd = need!(Sshd::new());
    let rook = sshd.serve(
        "",
        "[connections.shop.runbooks.restart]
         effect = 'change'
         description = 'Restart a unit'
         command = ['echo', '{force}', '{unit}', '--wait={wait} %{s}', '{why}']
         params.unit = { type = 'enum', values = ['api', 'worker'] }
         params.wait = { type = 'integer', min = 1, max = 60, default = 5 }
         params.force = { type = 'boolean', flag = '--force' }
         params.why = { type = 'string', pattern = \"[a-z' ]+\", default = 'none' }",
    );
    let mut agent = rook.agent();
    let listed = agent.call("list_connections", json!({}))["connections"][0]["runbooks"].to_string();
    assert!(listed.contains("Restart a unit") && listed.contains("worker") && !listed.contains("echo"), "{listed}");
    for (params, said) in [
        (json!({}), "`unit` is missing"),
        (json!({"unit": "db"}), "one of api, worker"),
        (json!({"unit": "api", "wait": 61}), "from 1 to 60"),
        (json!({"unit": "api", "wait": "1; id"}), "from 1 to 60"),
        (json!({"unit": "api", "force": "yes"}), "true or false"),
        (json!({"unit": "api", "why": "a;b"}), "matches"),
        (json!({"unit": "api", "units": 1}), "no parameter `units`"),
    ] {
        assert_has!(run(&mut agent, "restart", params)["message"], said);
    }
    assert_has!(run(&mut agent, "stop", json!({}))["message"], "there are: restart");

    let handle = agent.propose_with(
        "ssh_run",
        json!({"runbook": "restart", "params": {"unit": "api", "force": true, "why": "it's stuck"}}),
    );
    assert_has!(rook.ok(&["approval", "show", &handle]), r"echo --force api '--wait=5 %{s}' 'it'\''s stuck'");
    assert_eq!(rook.approve(&handle)["outcome"]["stdout"], "--force api --wait=5 %{s} it's stuck\n");

    for (runbook, said) in [
        ("command = ['sh', '-c', 'cat {file}'], params.file = { type = 'string', pattern = '.*' }", "part of a script"),
        ("command = ['{file}'], params.file = { type = 'string', pattern = '.*' }", "must not be the program"),
        ("command = ['cat', '{flie}'], params.file = { type = 'string', pattern = '.*' }", "has no {file}"),
        (
            "command = ['bash', '-c', '-e', '{file}'], params.file = { type = 'string', pattern = '.*' }",
            "part of a script",
        ),
        (
            "command = ['sudo', '/bin/perl5.36', '-e', '{file}'], params.file = { type = 'string', pattern = '.*' }",
            "part of a script",
        ),
        ("command = ['watch', 'cat', '{file}'], params.file = { type = 'string', pattern = '.*' }", "part of a script"),
        ("command = ['cat', '{file}'], params.file = { type = 'string', pattern = 'a)|(.*' }", "params.file"),
        ("command = ['ls -l']", "is a list"),
    ] {
        let file = format!(
            "[connections.b]\nurl = '{}'\nenv = 'dev'\nrunbooks.a = {{ effect = 'read', {runbook} }}",
            sshd.url()
        );
        assert_has!(rook.fails(1, &["config", "apply", &rook.write("b.toml", file), "--yes"]), said);
    }
}

#[test]
fn a_free_command_is_off_until_it_is_turned_on_and_is_always_a_change() {
    let sshd = need!(Sshd::new());
    let rook = sshd.serve("", "");
    let (mut agent, command) =
        (rook.agent(), json!({"command": "[ -t 1 ] || echo no terminal; cat; echo \"[$SSH_AUTH_SOCK]\""}));
    assert!(!agent.tools().contains(&"ssh_exec".into()));
    assert_has!(agent.request("tools/call", json!({"name": "ssh_exec", "arguments": command})), "ssh_exec");
    assert_eq!(rook.json(&["approval", "list"]), json!([]));
    assert_has!(rook.fails(1, &["mode", "set", "debug", "shop.ssh_exec", "read-only"]), "cannot be read-only");
    rook.ok(&["mode", "set", "debug", "shop.ssh_exec", "approval"]);
    assert_eq!(rook.approve(&agent.propose_with("ssh_exec", command))["outcome"]["stdout"], "no terminal\n[]\n");

    let handle = agent.propose_with("ssh_exec", json!({"command": "echo half; exit 3"}));
    let printed = rook.fails(1, &["approval", "approve", &handle, "--yes"]);
    assert!(printed.contains("remains") && !printed.contains("changed nothing"), "{printed}");
    assert_eq!(agent.status(&handle)["exit_status"], 3);
}

#[test]
fn the_exit_status_decides_and_output_and_time_are_bounded() {
    let sshd = need!(Sshd::new());
    let slow = format!("trap '' TERM; echo $$ >{}; echo begun; printf half; sleep 600", sshd.path("pid"));
    let runbooks = [
        ("note", "echo note >&2; echo done; printf 'a\\377b'"),
        ("fail", "echo DB_PASSWORD=hunter2hunter2; exit 3"),
        ("flood", "echo why >&2; yes"),
        ("slow", &slow),
    ];
    let rook = sshd.serve(
        "timeout = '3s'\nmax_result_bytes = 4096",
        &runbooks.map(|(name, text)| script(name, "read", text)).concat(),
    );
    let mut agent = rook.agent();
    let mut call = |name| run(&mut agent, name, json!({}));
    assert_eq!(call("note"), json!({"exit_status": 0, "stderr": "note\n", "stdout": "done\na?b", "truncated": false}));
    let failed = call("fail");
    assert_eq!(
        json!([failed["status"], failed["exit_status"], failed["stdout"]]),
        json!(["failed", 3, "DB_PASSWORD=‹secret›\n"])
    );
    let flood = call("flood");
    assert!(flood.to_string().len() <= 4096 && flood["truncated"] == true && flood["stderr"] == "why\n", "{flood}");

    let slow = call("slow");
    assert_eq!([&slow["stdout"], &slow["truncated_reason"]], ["begun\n", "its unfinished last line is left out"]);
    assert_has!(slow["message"], "ran out of time");
    let pid = rustix::process::Pid::from_raw(sshd.read("pid").trim().parse().unwrap()).unwrap();
    eventually("it ended", || rustix::process::test_kill_process(pid).is_err());

    // More than a server allows on one link at a time.
    rook.apply("[policies.dev]\nmax_concurrent = 30\ncalls_per_minute = 1000");
    (0..30).for_each(|_| _ = agent.send("tools/call", json!({"name": "ssh_run", "arguments": {"runbook": "note"}})));
    (0..30).for_each(|_| assert_has!(agent.receive(), "done"));
}

#[test]
fn no_credential_is_sent_until_the_host_key_is_pinned_or_after_it_has_changed() {
    let (sshd, rook) = (need!(Sshd::new()), Rook::new());
    let (own, other) = (sshd.fingerprint("host"), sshd.fingerprint("stranger"));
    let mut add = rook.operator(&[
        "connection",
        "add",
        "web",
        &sshd.url(),
        "--ssh-config",
        "/dev/null",
        "--key-file",
        &sshd.path("client"),
    ]);
    add.env("PATH", std::env::var("PATH").unwrap());
    Terminal::run(&add).expect(&own).expect("Is that its own").answer("n").expect("not pinned yet").exit_code();
    assert_has!(rook.fails(1, &["connection", "pin", "web", "--yes"]), "--host-key");
    assert_has!(
        rook.fails(1, &["connection", "pin", "web", "--host-key", &other]),
        format!("HOST KEY HAS CHANGED to ssh-ed25519 {own}")
    );
    assert_has!(rook.fails(1, &["connection", "pin", "web", "--yes"]), "HAS CHANGED");
    assert_has!(rook.fails(1, &["connection", "pin", "web", "--host-key", "ab:cd"]), "SHA256:");
    assert!(
        !sshd.server.log().contains("Accepted") && !sshd.server.log().contains("authenticating user"),
        "{}",
        sshd.server.log()
    );

    // Whichever of the server's keys is pinned.
    for key in [own, sshd.fingerprint("host-rsa"), format!("ssh-rsa {}", sshd.fingerprint("host-rsa"))] {
        assert_has!(rook.ok(&["connection", "pin", "web", "--host-key", &key]), "answers");
    }
    assert_has!(sshd.server.log(), "Accepted");
    rook.never_shows(sshd.read("client").lines().nth(3).unwrap());
}

#[test]
fn keys_an_agent_and_a_password_log_in() {
    let (sshd, rook) = (need!(Sshd::new()), Rook::new());
    let _agent = need!(SSH_AGENT.start(&sshd.path("agent")));
    let key = |name| format!("client_key = 'file:{}'\n", sshd.path(name));
    let mut logins = vec![
        (key("rsa"), "answers"),
        (format!("{}password = '{}'", key("locked"), Sshd::KEY_PASSPHRASE), "answers"),
        (key("locked"), "is encrypted"),
        (key("stranger"), "was refused; what was tried: its key"),
        (format!("ssh_agent = '{}'", sshd.path("agent")), "answers"),
        ("ssh_agent = '/none'".into(), "an agent that does not answer"),
    ];
    match sshd.users[0].as_str() {
        "app" => logins.extend([
            (format!("password = '{PASSWORD}'"), "answers"),
            ("password = 'a wrong one'".into(), "tried: its password"),
        ]),
        _ => untested("a login by password, as only root can make a user for it"),
    }
    for (i, (login, said)) in logins.into_iter().enumerate() {
        rook.apply(&format!(
            "[connections.web{i}]\nurl = '{}'\nenv = 'dev'\nhost_keys = ['{}']\n{login}",
            sshd.url(),
            sshd.fingerprint("host")
        ));
        let tested = rook.run(&["connection", "test", &format!("web{i}")]);
        assert_has!(tested.stdout + &tested.stderr, said);
    }
    rook.never_shows("canary");
}

#[test]
fn an_alias_with_a_jump_host_and_a_key_only_in_the_agent_works_as_in_openssh() {
    let (near, far, rook) = (need!(Sshd::new()), need!(Sshd::new()), Rook::new());
    let _agent = need!(SSH_AGENT.start(&far.path("agent")));
    let known =
        [&near, &far].map(|sshd| format!("[127.0.0.1]:{} {}", sshd.server.port, sshd.read("host-rsa.pub"))).concat();
    let known = rook.write("known_hosts", known);
    assert!(std::process::Command::new("ssh-keygen").args(["-qHf", &known]).output().unwrap().status.success());
    std::fs::copy(near.path("client"), near.path("gate")).unwrap();
    let config = format!(
        "Host web\n Port {}\n User {}\n ProxyJump gate\n IdentityFile none\nHost gate\n Port {}\n User {}\n IdentityFile {}\n IdentityFile {}\n\
         Host odd\n ProxyCommand false\nHost *\n HostName 127.0.0.1\n UserKnownHostsFile {known}",
        far.server.port,
        far.users[0],
        near.server.port,
        near.users[1],
        near.path("stranger"),
        near.path("%n")
    );
    let config = rook.write("ssh_config", config);
    let add = |name: &str| {
        let mut add = rook.operator(&[
            "connection",
            "add",
            name,
            &format!("ssh://{name}"),
            "--env",
            "dev",
            "--ssh-config",
            &config,
        ]);
        add.env("PATH", std::env::var("PATH").unwrap()).env("SSH_AUTH_SOCK", far.path("agent"));
        Ran::from(add).stderr
    };
    assert_has!(add("web"), "`web` answers");
    assert_has!(near.server.log(), format!("Accepted publickey for {}", near.users[1]));
    assert_has!(add("odd"), "proxycommand");
    assert_has!(rook.fails(1, &["connection", "remove", "web-jump", "--yes"]), "web");
    rook.ok(&["connection", "remove", "web", "--yes"]);
    assert_has!(add("web"), "`web` answers");
}
