//! Kubernetes, against a real API server.

mod changes;
mod kubeconfig;
mod reads;

use crate::harness::*;
use serde_json::{Value, json};

const CANARY: &str = "plain-canary-value";

fn pod_spec() -> Value {
    let env = json!([{"name": "MODE", "value": "fast"}, {"name": "DB_PASSWORD", "value": CANARY}]);
    json!({"containers": [{"name": "app", "image": "registry.example/web:1", "env": env, "args": ["--api-token", CANARY]}]})
}

/// Creates the deployment `web`, and returns its path.
fn deploy(kube: &Kube, namespace: &str) -> String {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec()});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"spec": spec}).to_string()});
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
    kube.create(
        &format!("{path}?fieldManager=helm"),
        json!({"metadata": {"name": "web", "annotations": annotations}, "spec": spec}),
    );
    path + "/web"
}

fn apply(manifest: impl ToString) -> Value {
    json!({"operation": "apply", "manifest": manifest.to_string()})
}

#[track_caller]
fn refused(agent: &mut Agent, tool: &str, arguments: Value, why: &str) {
    let answer = agent.call(tool, arguments);
    assert!(["refused", "failed"].contains(&answer["status"].as_str().unwrap_or_default()), "{answer}");
    assert_has!(answer["message"], why);
}
