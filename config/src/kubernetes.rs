//! What a connection to a Kubernetes cluster has besides its URL and its namespaces.

use crate::openapi::yaml;
use crate::{Connection, Invalid, words};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    /// In place of the default ones, which the word `default` brings back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<Exec>,
}

/// A program that prints a credential.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// The program's whole path, and then each argument.
    pub command: Vec<String>,
    pub api_version: ExecVersion,
    /// Whether it is told the cluster's URL and CA.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_info: bool,
    /// JSON that it is told with them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_config: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
}

words! {
    ExecVersion { V1 = "client.authentication.k8s.io/v1", V1Beta1 = "client.authentication.k8s.io/v1beta1" }
}

pub fn is_namespace(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Those of a manifest or a kubeconfig, in YAML or JSON, without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Value>, Invalid> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).map(|json| vec![json]).or_else(|_| yaml::kubernetes_documents(text))
}

impl Kubernetes {
    pub(crate) fn validate(&self, connection: &Connection) -> Result<(), Invalid> {
        let is_rule = |rule: &String| rule == "*" || is_namespace(rule.strip_suffix('*').unwrap_or(rule));
        let is_kind =
            |kind: &String| !kind.is_empty() && kind.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        if !connection.is_kubernetes() {
            return Ok(());
        }
        Err(Invalid::new(match &self.exec {
            _ if connection.scope.is_empty() => "`scope` must list the namespaces that an agent may see",
            _ if !connection.scope.iter().all(is_rule) => {
                "each item of `scope` is one namespace's name, which may end in *"
            }
            _ if !self.kinds.iter().all(is_kind) => {
                "each of `kinds` is one name, as in nodes or certificates.cert-manager.io"
            }
            Some(_) if connection.password.is_some() || connection.client_key.is_some() => {
                "`exec` goes with no other credential; password = \"\" drops an earlier token"
            }
            Some(exec) if !exec.command.first().is_some_and(|program| program.starts_with('/')) => {
                "`exec.command` must start with a program's whole path"
            }
            Some(Exec { cluster_config: Some(text), .. }) if serde_json::from_str::<Value>(text).is_err() => {
                "`exec.cluster_config` must be JSON"
            }
            _ => return Ok(()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_manifest_is_read_as_kubectl_reads_it() {
        let read = documents("---\n# none\n---\nmode: 0644\ntext: '0644'\nzero: 0\n---\n{b: 1}\n").unwrap();
        assert_eq!(read, [json!({"mode": 420, "text": "0644", "zero": 0}), json!({"b": 1})]);
        assert!(documents("a: 1\n---\nb: [").unwrap_err().0.contains("line"));
    }
}
