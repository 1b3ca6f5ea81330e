//! The kinds that a cluster serves, by any of their names, and which of them the operator allows.

use crate::api::{Api, Request};
use gaterook_config::suggest;
use gaterook_core::Fault;
use serde::Deserialize;

/// What an incident needs. Secrets and all that belongs to no namespace must be asked for.
const DEFAULT: &str = "pods events services endpoints configmaps persistentvolumeclaims resourcequotas limitranges \
    deployments.apps replicasets.apps statefulsets.apps daemonsets.apps jobs.batch cronjobs.batch \
    horizontalpodautoscalers.autoscaling poddisruptionbudgets.policy endpointslices.discovery.k8s.io \
    ingresses.networking.k8s.io networkpolicies.networking.k8s.io";
/// These decide who may do what.
const AUTHORITIES: [&str; 3] = ["rbac.authorization.k8s.io", "authorization.k8s.io", "authentication.k8s.io"];
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Debug, Clone)]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub plural: String,
    pub kind: String,
    pub is_namespaced: bool,
    pub scales: bool,
    aliases: Vec<String>,
}

/// In the server's order of preference, so the first to have a name is the one that kubectl would pick.
pub struct Catalogue(Vec<Resource>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    kind: String,
    subresource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Named,
    scope: String,
    singular_resource: String,
    short_names: Vec<String>,
    subresources: Vec<Named>,
}

/// The operator's list, in which `default` stands for the default ones.
pub fn allowed(listed: &[String]) -> Vec<String> {
    let has_default = listed.is_empty() || listed.iter().any(|name| name == "default");
    let own = listed.iter().map(String::as_str).filter(|name| *name != "default");
    DEFAULT.split_whitespace().filter(|_| has_default).chain(own).map(Into::into).collect()
}

impl Resource {
    /// As in `deployments.apps`.
    pub fn name(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn is_core(&self, plural: &str) -> bool {
        self.group.is_empty() && self.plural == plural
    }

    fn answers_to(&self, typed: &str) -> bool {
        let typed = typed.to_lowercase();
        let (name, group) = typed.split_once('.').map_or((typed.as_str(), None), |(name, group)| (name, Some(group)));
        self.aliases.iter().any(|alias| alias == name) && group.is_none_or(|group| group == self.group)
    }

    /// Why no list of kinds lets it be changed.
    pub fn protection(&self) -> Option<&'static str> {
        if self.is_core("secrets") {
            Some("Secrets are never changed")
        } else if self.is_core("serviceaccounts") || AUTHORITIES.contains(&self.group.as_str()) {
            Some("RBAC and service accounts are never changed")
        } else {
            (!self.is_namespaced).then_some("what belongs to no namespace is never changed")
        }
    }

    pub fn collection(&self, namespace: Option<&str>) -> Request {
        let root =
            if self.group.is_empty() { vec!["api", &self.version] } else { vec!["apis", &self.group, &self.version] };
        Request::to(root.into_iter().chain(namespace.into_iter().flat_map(|name| ["namespaces", name])))
            .child(&self.plural)
    }
}

impl Catalogue {
    pub async fn discover(api: &Api) -> Result<Self, Fault> {
        let mut all = Vec::new();
        for root in ["api", "apis"] {
            let answer = api.get(&Request::to([root]).accepting(AGGREGATED)).await?;
            let groups = Vec::<Group>::deserialize(&answer["items"])
                .map_err(|_| Fault::Outage("its URL does not list its kinds as Kubernetes 1.27 and later do".into()))?;
            for Group { metadata, versions } in groups {
                for Version { version, resources } in versions {
                    all.extend(resources.into_iter().map(|served| {
                        let Served { resource, response_kind: Named { kind, .. }, mut short_names, .. } = served;
                        short_names.extend([resource.clone(), served.singular_resource, kind.to_lowercase()]);
                        Resource {
                            group: metadata.name.clone(),
                            version: version.clone(),
                            plural: resource,
                            kind,
                            is_namespaced: served.scope == "Namespaced",
                            scales: served.subresources.iter().any(|it| it.subresource == "scale"),
                            aliases: short_names,
                        }
                    }));
                }
            }
        }
        Ok(Self(all))
    }

    pub fn first(&self, typed: &str) -> Option<&Resource> {
        self.0.iter().find(|resource| resource.answers_to(typed))
    }

    pub fn allows(&self, allowed: &[String], resource: &Resource) -> bool {
        let named = allowed.iter().filter(|name| resource.answers_to(name));
        named
            .filter_map(|name| self.first(name))
            .any(|meant| meant.group == resource.group && meant.plural == resource.plural)
    }

    /// Where groups share a name, one that is allowed comes first.
    pub fn named(&self, typed: &str, allowed: &[String]) -> Result<&Resource, Fault> {
        let found =
            self.0.iter().find(|it| it.answers_to(typed) && self.allows(allowed, it)).or_else(|| self.first(typed));
        found.ok_or_else(|| {
            let hint = suggest(typed, self.0.iter().map(|it| it.plural.as_str()));
            Fault::Invalid(format!("the cluster has no kind `{typed}`{hint}"))
        })
    }

    /// The one that a manifest names.
    pub fn declared(&self, api_version: &str, kind: &str) -> Result<&Resource, Fault> {
        self.0.iter().find(|it| it.kind == kind && it.api_version() == api_version).ok_or_else(|| {
            let hint = self.first(kind).map(|near| format!("; it has {} in {}", near.kind, near.api_version()));
            Fault::Invalid(format!("the cluster has no kind {kind} in {api_version}{}", hint.unwrap_or_default()))
        })
    }
}
