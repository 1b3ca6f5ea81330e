//! Adding a cluster from a kubeconfig, with each way to log in.

use super::*;
use data_encoding::BASE64;
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// Its one context is `main`, in the namespace `default`.
fn kubeconfig(kube: &Kube, cluster: &str, user: &str) -> String {
    format!(
        "current-context: main\ncontexts:\n- name: main\n  context: {{cluster: c, user: u}}\n\
         clusters:\n- name: c\n  cluster: {{server: '{}', {cluster}}}\nusers:\n- name: u\n  user: {{{user}}}\n",
        kube.url()
    )
}

fn add(rook: &Rook, kubeconfig: &str, more: &[&str]) -> Ran {
    rook.run(&["connection", "remove", "shop", "--yes"]);
    let file = rook.write("kube/config", kubeconfig);
    rook.run(&[&["connection", "add", "shop", "kubernetes:", "--kubeconfig", &file], more].concat())
}

#[test]
fn a_context_gives_its_server_credential_and_namespace() {
    let (kube, rook) = (need!(Kube::with("config")), Rook::new());
    let data = |name| BASE64.encode(&fs::read(kube.file(name)).unwrap());
    rook.write("kube/ca.crt", fs::read(kube.file("ca.crt")).unwrap());
    rook.write("kube/token", format!("{}\n", Kube::TOKEN));
    let (ca, token) = ("certificate-authority: ca.crt", format!("token: {}", Kube::TOKEN));
    let certificate =
        format!("client-certificate-data: {}, client-key: {}", data("client.crt"), kube.file("client.key"));
    for (cluster, user, code, said) in [
        (ca, token.as_str(), 0, "answers: Kubernetes v1."),
        (ca, "tokenFile: token", 0, "answers: Kubernetes v1."),
        (&format!("certificate-authority-data: {}", data("ca.crt")), &certificate, 0, "may not list pods in `default`"),
        ("insecure-skip-tls-verify: true", &token, 0, "pose as the cluster\n`shop` answers"),
        (ca, "token: not-the-right-one", 0, "does not accept the credential"),
        ("", &token, 0, "not from a CA that is trusted"),
        ("certificate-authority-data: '!'", &token, 1, "not PEM in Base64"),
        ("proxy-url: 'http://localhost:1'", &token, 1, "has proxy-url"),
        ("tls-server-name: other", &token, 1, "has tls-server-name"),
        (ca, "as: someone", 1, "has as,"),
        (ca, "exec: {command: no-such-plugin, installHint: Ask Ada}", 1, "`no-such-plugin`: Ask Ada"),
    ] {
        let ran = add(&rook, &kubeconfig(kube, cluster, user), &[]);
        assert!(ran.code == code && ran.stderr.contains(said), "{cluster}; {user}: {ran:?}");
    }

    // The first file to say a thing decides it, and a path starts at the file that has it.
    let first = rook.write(
        "first",
        "current-context: mine\ncontexts: [{name: mine, context: {cluster: c, user: u, namespace: config}}]",
    );
    let second = rook.write("kube/config", kubeconfig(kube, ca, &token));
    let listed = |arguments: &[&str]| {
        let mut command = rook.operator(arguments);
        command.env("KUBECONFIG", format!("{first}:missing:{second}"));
        Ran::from(command)
    };
    assert_has!(listed(&["connection", "add", "shop", "kubernetes:other"]).stderr, "it has mine, main");
    assert_has!(
        listed(&["connection", "add", "shop", "kubernetes:", "--kinds", "pods,nodez"]).stderr,
        "no kind `nodez`"
    );
    assert_eq!(rook.json(&["connection", "show", "shop"])["scope"], json!(["config"]));
    fs::remove_file(&second).unwrap();
    assert_has!(rook.ok(&["connection", "test", "shop"]), "Kubernetes v1.");
    rook.never_shows(Kube::TOKEN);

    rook.write("kube/config", kubeconfig(kube, ca, &certificate));
    assert_eq!(listed(&["connection", "edit", "shop", "--url", "kubernetes:main"]).code, 0);
    assert_has!(rook.run(&["connection", "test", "shop"]).stderr, "may not list pods in `config`");
}

#[test]
fn a_plugin_runs_only_with_consent_and_again_when_its_credential_ends() {
    let (kube, rook) = (need!(Kube::with("plugin")), Rook::new());
    kube.create(
        "/api/v1/namespaces/plugin/configmaps",
        json!({"metadata": {"name": "a"}, "data": {"copy": Kube::TOKEN}}),
    );
    // It gives each line of `answers` in turn, and then the last again.
    let script = "#!/bin/sh\ncd \"$DIR\"\necho \"$1 $GATEROOK_LOG$KUBERNETES_EXEC_INFO\" >>runs\nhead -n $(wc -l <runs) answers | tail -n 1\n. ./more";
    let plugin = rook.write("kube/plugin", script);
    fs::set_permissions(&plugin, PermissionsExt::from_mode(0o755)).unwrap();
    let directory = plugin.trim_end_matches("/plugin");
    let runs = || fs::read_to_string(format!("{directory}/runs")).unwrap();
    let prepare = |version: &str, answers: &[Value], more: &str| {
        let version = format!("client.authentication.k8s.io/{version}");
        let line = |status| format!("{}\n", json!({"apiVersion": version, "kind": "ExecCredential", "status": status}));
        rook.write("kube/answers", String::from_iter(answers.iter().map(line)));
        rook.write("kube/more", more);
        rook.write("kube/runs", "");
        let exec = format!(
            "apiVersion: {version}, command: ./plugin, args: [two words], provideClusterInfo: true, env: [{{name: DIR, value: '{directory}'}}]"
        );
        kubeconfig(kube, &format!("certificate-authority: {}", kube.file("ca.crt")), &format!("exec: {{{exec}}}"))
    };

    let expired = json!({"token": Kube::TOKEN, "expirationTimestamp": "2020-01-01T00:00:00Z"});
    let config = prepare("v1", &[json!({"token": "revoked-long-ago"}), expired, json!({"token": Kube::TOKEN})], "");
    let unasked = add(&rook, &config, &[]);
    for part in [
        "will run this code",
        &format!("{plugin} \"two words\""),
        "with DIR=",
        &format!("sent to {}", kube.url()),
        "pass --yes",
    ] {
        assert_has!(unasked.stderr, part);
    }
    assert_eq!(runs(), "");
    assert_has!(add(&rook, &config, &["--yes", "--scope", "plugin"]).stderr, "answers: Kubernetes");
    assert_eq!(runs().lines().count(), 3);
    let briefing: Value =
        serde_json::from_str(runs().lines().next().unwrap().strip_prefix("two words ").unwrap()).unwrap();
    assert!(
        briefing["spec"]["interactive"] == false && briefing["spec"]["cluster"]["server"] == kube.url(),
        "{briefing}"
    );

    rook.ok(&["endpoint", "add", "debug", "--connection", "shop"]);
    let read = rook.json(&["call", "debug", "k8s_get", r#"{"kind": "cm", "name": "a"}"#]);
    assert_has!(read, r#""copy":"‹secret›""#);
    assert_eq!(runs().lines().count(), 3);
    rook.never_shows(Kube::TOKEN);
    assert_has!(
        rook.fails(2, &["connection", "edit", "shop", "--url", "https://localhost:1"]),
        "sent to https://localhost:1"
    );

    let pem = |name| fs::read_to_string(kube.file(name)).unwrap();
    let certificate = json!({"clientCertificateData": pem("client.crt"), "clientKeyData": pem("client.key")});
    for (status, more, said) in [
        (certificate, "", "may not list pods"),
        (json!({}), "", "neither a token nor"),
        (json!({}), "echo hello", "did not print an ExecCredential"),
        (json!({}), "echo sign in first >&2; exit 3", "sign in first"),
        (json!({}), "yes", "printed over 256 KiB"),
    ] {
        assert_has!(add(&rook, &prepare("v1beta1", &[status], more), &["--yes"]).stderr, said);
    }
    let leaky =
        add(&rook, &config.replace("name: DIR, value: '/", "name: AWS_SECRET_ACCESS_KEY, value: '"), &["--yes"]);
    assert_has!(leaky.stderr, "not kept secret");
}
