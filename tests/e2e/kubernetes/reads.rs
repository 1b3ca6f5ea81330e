//! Objects, events and logs, and what stays out of reach.

use super::*;
use data_encoding::BASE64;

/// One member of each entry, over all pages.
fn paged(agent: &mut Agent, tool: &str, mut arguments: Value, pointer: &str, mut between: impl FnMut()) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let page = agent.call(tool, arguments.clone());
        let entries = page["items"].as_array().or(page["entries"].as_array()).unwrap_or_else(|| panic!("{page}"));
        all.extend(entries.iter().map(|entry| entry.pointer(pointer).unwrap().as_str().unwrap().to_owned()));
        if page["truncated"] == false {
            return all;
        }
        arguments["cursor"] = page["cursor"].as_str().unwrap_or_else(|| panic!("{page}")).into();
        between();
    }
}

#[test]
fn objects_are_found_by_any_name_and_shown_compactly() {
    let kube = need!(Kube::with("get"));
    deploy(kube, "get");
    let rook = kube.serving("dev", "get", "kubernetes.kinds = ['default', 'ns', 'widgets.get.example']");
    let mut agent = rook.agent();
    for kind in ["deployments", "Deployment", "deploy", "deployments.apps"] {
        let row =
            agent.call("k8s_get", json!({"kind": kind, "labels": "!none", "fields": "metadata.name=web"}))["items"][0]
                .take();
        assert_eq!(
            (&row["name"], &row["ready"], &row["images"]),
            (&json!("web"), &json!("0/2"), &json!("registry.example/web:1"))
        );
    }
    assert_eq!(agent.call("k8s_get", json!({"kind": "deploy", "labels": "app=other"}))["items"], json!([]));
    let one = agent.call("k8s_get", json!({"kind": "deploy", "name": "web"}));
    assert_eq!(one["items"][0]["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"], "fast");
    let full = agent.call("k8s_get", json!({"kind": "deploy", "name": "web", "full": true}));
    for bookkeeping in ["managedFields", "last-applied"] {
        assert!(!one.to_string().contains(bookkeeping) && full.to_string().contains(bookkeeping), "{one}\n{full}");
    }
    assert!(!format!("{one}{full}").contains(CANARY), "{full}");
    assert_has!(agent.call("k8s_get", json!({"kind": "namespace", "name": "get"})), "Active");

    refused(&mut agent, "k8s_get", json!({"kind": "deploymnts"}), "did you mean `deployments`");
    refused(&mut agent, "k8s_get", json!({"kind": "pods", "name": "none"}), "not found");
    refused(&mut agent, "k8s_get", json!({"kind": "pods", "labels": "a b"}), "unable to parse requirement");
    refused(&mut agent, "k8s_get", json!({"kind": "pods", "cursor": "x.1"}), "start again");

    // A kind that is installed after the cluster was first asked.
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "get.example", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget", "shortNames": ["wg"]},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    kube.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        json!({"metadata": {"name": "widgets.get.example"}, "spec": spec}),
    );
    eventually("the kind was served", || agent.call("k8s_get", json!({"kind": "wg"}))["items"] == json!([]));
    rook.approve(
        &agent.propose_with(
            "k8s_change",
            apply("{apiVersion: get.example/v1, kind: Widget, metadata: {name: w}, size: 3}"),
        ),
    );
    assert_eq!(agent.call("k8s_get", json!({"kind": "widget", "name": "w"}))["items"][0]["size"], 3);
}

#[test]
fn pages_neither_drop_nor_repeat_while_the_list_changes() {
    let (kube, path) = (need!(Kube::with("pages")), "/api/v1/namespaces/pages/configmaps");
    let mut names = Vec::from_iter((10..40).map(|i| format!("m{i}")));
    names
        .iter()
        .for_each(|name| _ = kube.create(path, json!({"metadata": {"name": name}, "data": {"a": "x ".repeat(2000)}})));
    let rook = kube.serving("dev", "pages", "");
    let mut agent = rook.agent();
    for (arguments, pointer) in
        [(json!({"kind": "cm", "limit": 7}), "/name"), (json!({"kind": "cm", "full": true}), "/metadata/name")]
    {
        let mut added = Vec::new();
        let add = || {
            added.push(
                kube.create(path, json!({"metadata": {"generateName": "a"}}))["metadata"]["name"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
            )
        };
        assert_eq!(paged(&mut agent, "k8s_get", arguments, pointer, add), names);
        assert!(added.len() > 2);
        names.extend(added);
        names.sort();
    }
    let cursor = agent.call("k8s_get", json!({"kind": "cm", "limit": 1}))["cursor"].take();
    refused(&mut agent, "k8s_get", json!({"kind": "pods", "cursor": cursor}), "not one of this list");
}

#[test]
fn events_come_newest_first() {
    let kube = need!(Kube::with("events"));
    for (name, pod, minute) in [("a", "web", 2), ("b", "web", 3), ("c", "other", 4), ("d", "web", 1)] {
        let event = json!({
            "metadata": {"name": name}, "involvedObject": {"kind": "Pod", "name": pod, "namespace": "events"}, "type": "Warning",
            "reason": "BackOff", "message": name, "count": 5, "lastTimestamp": format!("2025-01-01T00:0{minute}:00Z"),
        });
        kube.create("/api/v1/namespaces/events/events", event);
    }
    let rook = kube.serving("dev", "events", "");
    let mut agent = rook.agent();
    assert_eq!(
        paged(&mut agent, "k8s_get", json!({"kind": "ev", "limit": 3}), "/message", || ()),
        ["c", "b", "a", "d"]
    );
    let about = json!({"kind": "pod", "name": "web", "events": true});
    assert_eq!(paged(&mut agent, "k8s_get", about.clone(), "/message", || ()), ["b", "a", "d"]);
    let newest = json!({"time": "2025-01-01T00:03:00Z", "type": "Warning", "reason": "BackOff", "object": "Pod/web", "message": "b", "count": 5});
    assert_eq!(agent.call("k8s_get", about)["items"][0], newest);
}

#[test]
fn a_secrets_values_are_never_returned_and_it_is_never_changed() {
    let (kube, encoded) = (need!(Kube::with("secrets")), BASE64.encode(CANARY.as_bytes()));
    let copy = json!({"data": {"url": encoded}}).to_string();
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": copy, "note": CANARY});
    kube.create(
        "/api/v1/namespaces/secrets/secrets",
        json!({"metadata": {"name": "db", "annotations": annotations}, "data": {"url": encoded}}),
    );
    let rook = kube.serving("dev", "secrets", "kubernetes.kinds = ['secrets']");
    let mut agent = rook.agent();
    for (name, full) in [(None, false), (None, true), (Some("db"), false), (Some("db"), true)] {
        let answer = agent.call("k8s_get", json!({"kind": "secret", "name": name, "full": full}));
        assert_has!(answer, if name.is_some() || full { r#""data":{"url":"‹secret›"}"# } else { r#""name":"db""# });
        assert!(!answer.to_string().contains(CANARY) && !answer.to_string().contains(&encoded), "{answer}");
    }
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db, labels: {a: b}}\n";
    for manifest in [
        secret.into(),
        format!("{secret}stringData: {{url: {CANARY}}}"),
        format!("a: 1\n---\n{secret}stringData: {{url: {CANARY}}}"),
    ] {
        refused(&mut agent, "k8s_change", apply(manifest), "Secrets are never changed");
    }
    rook.never_shows(CANARY);
    rook.never_shows(Kube::TOKEN);
}

#[test]
fn nothing_outside_the_namespaces_and_kinds_is_reached() {
    let kube = need!(Kube::with("scope-a"));
    let rook = kube.serving("dev", "scope-*", "kubernetes.kinds = ['default', 'roles', 'sa', 'priorityclasses']");
    let mut agent = rook.agent();
    assert_eq!(agent.call("k8s_get", json!({"kind": "roles", "namespace": "scope-a"}))["items"], json!([]));
    for (arguments, why) in [
        (json!({"kind": "pods"}), "pass `namespace`"),
        (json!({"kind": "pods", "namespace": "kube-system"}), "out of scope"),
        (json!({"kind": "pods", "namespace": "scope-a/../kube-system"}), "out of scope"),
        (json!({"kind": "pods", "namespace": "scope-a", "name": "../secrets"}), "not an object's name"),
        (json!({"kind": "pods", "namespace": "scope-a", "name": ".."}), "not an object's name"),
        (json!({"kind": "pods/exec", "namespace": "scope-a"}), "no kind"),
        (json!({"kind": "secrets", "namespace": "scope-a"}), "not among this connection's kinds"),
        (json!({"kind": "nodes", "events": true}), "not among this connection's kinds"),
    ] {
        refused(&mut agent, "k8s_get", arguments, why);
    }
    refused(&mut agent, "k8s_logs", json!({"pod": "a", "namespace": "default"}), "out of scope");
    refused(
        &mut agent,
        "k8s_change",
        json!({"operation": "restart", "kind": "deploy", "name": "a", "namespace": "default"}),
        "out of scope",
    );
    for (version, kind, namespace, why) in [
        ("v1", "ConfigMap", "default", "out of scope"),
        ("v1", "ServiceAccount", "scope-a", "never changed"),
        ("rbac.authorization.k8s.io/v1", "Role", "scope-a", "never changed"),
        ("rbac.authorization.k8s.io/v1", "RoleBinding", "scope-a", "not among"),
        ("scheduling.k8s.io/v1", "PriorityClass", "scope-a", "never changed"),
    ] {
        let manifest = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a", "namespace": namespace}});
        refused(&mut agent, "k8s_change", apply(manifest), why);
    }
}

#[test]
fn a_pods_log_keeps_its_newest_lines_and_pages_back() {
    let kube = need!(Kube::with("logs"));
    let _kubelet = need!(kube.node("logs"));
    let containers = ["app", "proxy"].map(|name| json!({"name": name, "image": "x"}));
    kube.create(
        "/api/v1/namespaces/logs/pods",
        json!({"metadata": {"name": "web"}, "spec": {"nodeName": "logs", "containers": containers}}),
    );
    // Ten lines share each time, and fewer than a page's worth fit the byte limit.
    let text = |i: usize| format!("line {i} {}", "x ".repeat(150));
    let line = |i: usize| format!("2025-01-01T00:00:{:02}.000000001Z {}\n", i / 10, text(i));
    let write =
        |lines: usize| std::fs::write(kube.file("logs.web.app"), String::from_iter((0..lines).map(line))).unwrap();
    write(500);
    let crash = [
        &b"-----BEGIN PRIVATE KEY-----"[..],
        b"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCanary",
        b"-----END PRIVATE KEY-----",
        &b"y ".repeat(1 << 20),
        b"bad \xff byte",
        b"panic: no order for ada@example.com",
        b"\tat main.go:7",
    ];
    std::fs::write(
        kube.file("logs.web.app.previous"),
        crash.map(|line| [b"2025-01-01T00:00:00Z ", line, b"\n"].concat()).concat(),
    )
    .unwrap();

    let rook = kube.serving("prod", "logs", "");
    let mut agent = rook.agent();
    let all =
        paged(&mut agent, "k8s_logs", json!({"pod": "web", "container": "app", "limit": 150}), "/message", || {
            write(550)
        });
    assert_eq!(all, Vec::from_iter((0..500).rev().map(text)));
    let mut count = |more: Value| agent.call("k8s_logs", more)["entries"].as_array().unwrap().len();
    assert_eq!(count(json!({"pod": "web", "container": "app", "limit": 3})), 3);
    assert_eq!(count(json!({"pod": "web", "container": "app", "since": "2025-01-01T01:00:53+01:00"})), 20);
    assert_eq!(count(json!({"pod": "web", "container": "app", "since": "15m"})), 0);
    assert_eq!(count(json!({"pod": "web", "container": "app", "since": "2 hours ago"})), 0);

    let crashed = paged(
        &mut agent,
        "k8s_logs",
        json!({"pod": "web", "container": "app", "previous": true, "limit": 1}),
        "/message",
        || (),
    );
    let [trace, bad, huge, key] = &crashed[..] else { panic!("{crashed:?}") };
    assert!(trace.starts_with("panic: no order for ‹email:") && trace.ends_with("›\n\tat main.go:7"), "{trace}");
    assert!(bad == "bad \u{fffd} byte" && huge.ends_with('…') && key == "‹secret›", "{bad} {key}");

    std::fs::write(kube.file("logs.web.proxy"), "2025-01-01T00:00:00Z  old\n2025-01-01T00:00:05Z  new\n").unwrap();
    assert_eq!(agent.call("k8s_logs", json!({"pod": "web", "container": "proxy"}))["entries"][0]["message"], " new");

    let mut read = |lines: &[String]| {
        let log = lines.join("\n").lines().map(|line| format!("2025-01-01T00:00:00Z {line}\n")).collect::<String>();
        std::fs::write(kube.file("logs.web.proxy"), log).unwrap();
        let arguments = json!({"pod": "web", "container": "proxy", "since": "2024-12-30 09:00"});
        Vec::from_iter(paged(&mut agent, "k8s_logs", arguments, "/message", || ()).into_iter().rev())
    };
    let ties = Vec::from_iter((0..1000).map(|i| format!("n {i}")));
    assert_eq!(read(&ties), ties);
    let shown = read(
        &[
            "expected -----BEGIN RSA PRIVATE KEY----- header",
            "INFO up",
            "Traceback (most recent call last):\n  File \"a.py\", line 3\n    f()\nKeyError: 'sku'",
            "panic: nil\n\ngoroutine 1 [running]:\nmain.h()\n\t/app/main.go:42",
            "\x1b[36mpassword\x1b[0m=canary for \x1b[1mada@example.com",
        ]
        .map(String::from),
    );
    assert_eq!(shown[..2], ["expected ‹secret›", "INFO up"]);
    assert!(
        shown[2].starts_with("Traceback") && shown[2].ends_with("'sku'") && shown[3].starts_with("panic"),
        "{shown:?}"
    );
    assert_eq!(shown[4..], [format!("password=‹secret› for {}", gaterook_core::markers(trace).next().unwrap())]);

    kube.create("/api/v1/namespaces/logs/pods", json!({"metadata": {"name": "waiting"}, "spec": pod_spec()}));
    refused(&mut agent, "k8s_logs", json!({"pod": "waiting"}), "on no node yet");
    refused(&mut agent, "k8s_logs", json!({"pod": "web"}), "choose one of: [app proxy]");
    refused(&mut agent, "k8s_logs", json!({"pod": "web", "container": "proxy", "previous": true}), "not found");
    refused(&mut agent, "k8s_logs", json!({"pod": "web", "since": "lately"}), "`since`: expected how long ago");
    refused(
        &mut agent,
        "k8s_logs",
        json!({"pod": "web", "container": "app", "cursor": "2024-01-01T00:00:00Z+0"}),
        "no longer has",
    );
}

#[test]
fn a_pod_shows_the_names_of_its_secrets_and_no_selector_guesses_a_value() {
    let kube = need!(Kube::with("veil"));
    let mut spec = pod_spec();
    spec["containers"][0]["command"] = json!(["sh", "-c", format!("STRIPE_KEY={CANARY} run --db-password {CANARY}")]);
    spec["volumes"] = json!([{"name": "v", "secret": {"secretName": "db", "defaultMode": 420}}]);
    spec["imagePullSecrets"] = json!([{"name": "registry"}]);
    let labels = json!({"app": "secret", "birth_date": "19840317", "api-token": "482913"});
    kube.create("/api/v1/namespaces/veil/pods", json!({"metadata": {"name": "a", "labels": labels}, "spec": spec}));
    let rook = kube.serving("dev", "veil", "mask = ['birth_date', 'nodename']");
    let mut agent = rook.agent();
    let pod = agent.call("k8s_get", json!({"kind": "pod", "name": "a"}))["items"][0].take();
    assert!(!pod.to_string().contains(CANARY), "{pod}");
    assert!(["volumes", "imagePullSecrets"].iter().all(|key| pod["spec"][key] == spec[key]), "{pod}");
    assert_eq!(agent.call("k8s_get", json!({"kind": "pod", "labels": "app=secret"}))["items"][0]["name"], "a");
    for labels in ["birth_date>19840316", "app=secret, api-token in (482913)", "birth_date!=1", "other<5"] {
        assert_eq!(agent.call("k8s_get", json!({"kind": "pod", "labels": labels}))["status"], "pending", "{labels}");
    }
    assert_eq!(agent.call("k8s_get", json!({"kind": "pod", "fields": "spec.nodeName=a"}))["status"], "pending");
}
