//! What a reviewer sees of a change, and when it must not run.

use super::*;

const NEW_IMAGE: &str = "registry.example/a-team-with-a-long-name/and-a-service-with-a-longer-one/web:2";

fn new_image() -> Value {
    let containers = format!("[{{name: app, image: '{NEW_IMAGE}', env: [{{name: DB_PASSWORD, value: another}}]}}]");
    apply(format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\nspec:\n  template:\n    spec:\n      containers: {containers}"
    ))
}

fn settings(name: &str, data: Value) -> Value {
    apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}))
}

fn image(kube: &Kube, path: &str) -> Value {
    kube.get(path)["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

#[test]
fn the_reviewer_sees_the_servers_diff_and_then_it_runs() {
    let kube = need!(Kube::with("apply"));
    let (path, rook) = (deploy(kube, "apply"), kube.serving("dev", "apply", ""));
    let mut agent = rook.agent();
    let mut review = |arguments: Value, expected: &[&str]| {
        let (before, handle) = (kube.get(&path), agent.propose_with("k8s_change", arguments));
        let shown = rook.ok(&["approval", "show", &handle]);
        expected.iter().for_each(|part| assert_has!(shown, part));
        assert!(!shown.contains(CANARY) && kube.get(&path) == before, "{shown}");
        rook.approve(&handle);
        agent.status(&handle)
    };

    let line = format!(r#"spec.template.spec.containers[app]: image "registry.example/web:1" → "{NEW_IMAGE}""#);
    let hidden = r#"env[DB_PASSWORD]: value "‹secret›" → "‹secret›""#;
    let done = review(
        new_image(),
        &["UPDATE 1 object of deployments.apps/web in apply", &line, hidden, r#"image from "helm""#],
    );
    assert_eq!(
        (&done["rows_changed"], &done["rows"][0]),
        (&json!(1), &json!(["spec.template.spec.containers[app].image", "set"]))
    );
    assert_eq!(image(kube, &path), NEW_IMAGE);
    assert_eq!(review(new_image(), &["no value changes"])["rows_changed"], 0);

    review(
        json!({"operation": "scale", "kind": "deploy", "name": "web", "replicas": 0}),
        &["spec: replicas 2 → 0", "no pod will be left"],
    );
    review(
        json!({"operation": "restart", "kind": "deploy", "name": "web"}),
        &["restartedAt unset → ", "its pods are replaced"],
    );
    assert_has!(rook.ok(&["approval", "list", "--all"]), "scale deployments.apps/web in apply");
    let spec = kube.get(&path)["spec"].take();
    assert!(
        spec["replicas"] == 0
            && spec["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string()
    );

    let file = |workers: u8| format!("{}workers = {workers}\n", "# a comment\n".repeat(50));
    review(settings("conf", json!({"app.ini": file(4), "extra": "1"})), &["INSERT 1 object", r#"data: extra "1""#]);
    let changed = r#"data.app.ini: (line 51) "workers = 4" → "workers = 8""#;
    review(settings("conf", json!({"app.ini": file(8)})), &[changed, r#"extra "1" → REMOVED"#, "it removes 1 value"]);

    let container = json!({"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "db"}}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [container]}});
    review(apply(pod), &["it sets what a pod can read or do: secretRef"]);

    let pod =
        "{apiVersion: v1, kind: Pod, metadata: {name: b}, spec: {hostNetwork: no, automountServiceAccountToken: yes,
        volumes: [{name: v, csi: {driver: d, nodePublishSecretRef: {name: db}}}],
        containers: [{name: a, image: a, ports: [{containerPort: 80, hostPort: 80}], args: ['token=$(evil)'],
          env: [{name: X_TOKEN, value: evil}], resources: {limits: {cpu: 1}}, livenessProbe: {tcpSocket: {port: 80}},
          securityContext: {allowPrivilegeEscalation: true, runAsUser: 0}}]}}";
    let powers =
        "allowPrivilegeEscalation, automountServiceAccountToken, csi, hostPort, nodePublishSecretRef, runAsUser";
    review(apply(pod), &[powers, "it sets 2 values MASKED here; read the manifest for spec.containers[a].args[0]"]);
}

#[test]
fn a_change_is_refused_when_the_object_changed_after_review() {
    let kube = need!(Kube::with("guard"));
    let (path, rook) = (deploy(kube, "guard"), kube.serving("dev", "guard", ""));
    let (mut agent, maps) = (rook.agent(), "/api/v1/namespaces/guard/configmaps");
    let mut is_refused = |arguments: Value, path: &str, meanwhile: &dyn Fn()| {
        let handle = agent.propose_with("k8s_change", arguments);
        assert_eq!(rook.effect(&handle).impacts.len(), 1);
        meanwhile();
        let before = kube.get(path);
        assert_has!(rook.rolls_back(&handle), "has changed since it was reviewed");
        assert_eq!(kube.get(path), before);
    };
    let scale = json!({"operation": "scale", "kind": "deploy", "name": "web", "replicas": 9});
    for (i, arguments) in
        [new_image(), scale, json!({"operation": "restart", "kind": "deploy", "name": "web"})].into_iter().enumerate()
    {
        is_refused(arguments, &path, &|| _ = kube.patch(&path, json!({"spec": {"minReadySeconds": i + 1}})));
    }
    let (map, create) = (format!("{maps}/a"), || _ = kube.create(maps, json!({"metadata": {"name": "a"}})));
    is_refused(settings("a", json!({"k": "1"})), &map, &create);
    is_refused(settings("a", json!({"k": "1"})), &map, &|| (kube.delete(&map), create()).1);
    is_refused(settings("a", json!({"k": "1"})), &map, &|| kube.delete(&map));

    // A review that showed no effect approves none.
    let handle = agent.propose_with("k8s_change", json!({"operation": "restart", "kind": "deploy", "name": "web"}));
    kube.delete(&path);
    assert_has!(rook.ok(&["approval", "show", &handle, "--refresh"]), "not found");
    deploy(kube, "guard");
    assert_has!(rook.rolls_back(&handle), "nobody saw its effect");

    // The reviewer can let it pass for an object that never stands still.
    let handle = agent.propose_with("k8s_change", new_image());
    rook.effect(&handle);
    kube.patch(&format!("{path}/status"), json!({"status": {"replicas": 1}}));
    rook.ok(&["approval", "approve", &handle, "--ceiling", "--yes"]);
    assert_eq!(image(kube, &path), NEW_IMAGE);
}

#[test]
fn the_server_holds_the_guard_too_and_a_lost_answer_is_unknown() {
    let (kube, maps) = (need!(Kube::with("race")), "/api/v1/namespaces/race/configmaps");
    ["edited", "deleted"].iter().for_each(|name| _ = kube.create(maps, json!({"metadata": {"name": name}})));
    let is_write = |seen: &Seen| seen.line.starts_with("PATCH") && !seen.line.contains("dryRun=All");
    // Each happens after the gateway's last look.
    let web = Web::start(move |seen| {
        match seen.path().rsplit('/').next().filter(|_| is_write(seen)) {
            Some("edited") => _ = kube.patch(seen.path(), json!({"data": {"other": "1"}})),
            Some("deleted") => kube.delete(seen.path()),
            Some("created") => _ = kube.create(maps, json!({"metadata": {"name": "created"}})),
            Some("lost") => return (kube.relay(seen), Answer::new(0, "")).1,
            _ => {}
        }
        kube.relay(seen)
    });
    let rook = Rook::serving_url(&web.url, "dev", "", "kind = 'kubernetes'\nscope = ['race']");
    let mut agent = rook.agent();
    for name in ["edited", "deleted", "created"] {
        assert_has!(
            rook.rolls_back(&agent.propose_with("k8s_change", settings(name, json!({"k": "1"})))),
            "has changed since"
        );
        assert!(kube.get(&format!("{maps}/{name}"))["data"]["k"].is_null());
    }
    let handle = agent.propose_with("k8s_change", settings("lost", json!({"k": "1"})));
    rook.fails(1, &["approval", "approve", &handle, "--yes"]);
    assert_eq!(agent.status(&handle)["status"], "unknown");
    assert_eq!(web.take().iter().filter(|seen| is_write(seen)).count(), 4);

    rook.ok(&["mode", "set", "debug", "shop.k8s_change", "bypass", "--yes"]);
    assert_eq!(agent.call("k8s_change", settings("unreviewed", json!({"k": "1"})))["rows_changed"], 1);
}

#[test]
fn a_bad_change_gets_its_cause_and_no_quoted_credential() {
    let kube = need!(Kube::with("bad"));
    let path = deploy(kube, "bad");
    let mut spec = pod_spec();
    spec["restartPolicy"] = "Never".into();
    kube.create("/api/v1/namespaces/bad/pods", json!({"metadata": {"name": "a"}, "spec": spec}));
    kube.create(
        "/apis/batch/v1/namespaces/bad/jobs",
        json!({"metadata": {"name": "a"}, "spec": {"template": {"spec": spec}}}),
    );
    let rook = kube.serving("dev", "bad", "");
    let mut agent = rook.agent();
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    for (arguments, why) in [
        (apply("a: [1"), "not valid YAML"),
        (apply(format!("{map}dta: {{}}")), "dta: field not declared in schema"),
        (apply(format!("{map}data: {{on: yes}}")), "data.on: expected string; put it in quotes"),
        (
            apply("{apiVersion: v1, kind: Pod, metadata: {name: b}, spec: {containers: [{name: a, imagee: a}]}}"),
            "spec.containers[0].imagee: field not declared in schema; did you mean `image`?",
        ),
        (apply(""), "must be an object"),
        (apply("apiVersion: v1\nkind: ConfigMap\nmetadata: 3"), "has no metadata.name"),
        (apply(format!("{map}---\n{map}")), "several objects"),
        (apply("{apiVersion: v1, kind: Deployment, metadata: {name: a}}"), "it has Deployment in apps/v1"),
        (json!({"operation": "scale", "kind": "deploy", "name": "web"}), "scale needs `replicas`"),
        (json!({"operation": "scale", "kind": "ds", "name": "web", "replicas": 1}), "cannot be scaled"),
        (json!({"operation": "restart", "kind": "pod", "name": "a"}), "only a deployment"),
    ] {
        refused(&mut agent, "k8s_change", arguments, why);
    }

    kube.patch(&path, json!({"spec": {"paused": true}}));
    let more = "{containers: [{name: app, env: [{name: MORE, value: b}]}]}";
    for (arguments, why) in [
        (
            apply("{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, resourceVersion: '2'}}"),
            "read it again",
        ),
        (
            apply(format!(
                "{{apiVersion: batch/v1, kind: Job, metadata: {{name: a}}, spec: {{template: {{spec: {more}}}}}}}"
            )),
            "spec.template: field is immutable",
        ),
        (
            apply(format!("{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {more}}}")),
            "pod updates may not change",
        ),
        (json!({"operation": "restart", "kind": "deploy", "name": "web"}), "paused"),
    ] {
        let handle = agent.propose_with("k8s_change", arguments);
        for told in
            [rook.ok(&["approval", "show", &handle]), rook.rolls_back(&handle), agent.status(&handle).to_string()]
        {
            assert!(told.contains(why) && !told.contains(CANARY), "{told}");
        }
    }
}
