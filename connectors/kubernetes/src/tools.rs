//! The tools, and whether a call is within the namespaces and kinds that are allowed.

use crate::api::{Api, Request};
use crate::change::{Change, Operation};
use crate::cursor::Cursors;
use crate::get::Get;
use crate::kinds::{self, Catalogue, Resource};
use crate::logs::{Logs, Place};
use crate::manifest::{self, Manifest};
use crate::schema;
use crate::veil::Veil;
use async_trait::async_trait;
use gaterook_api::{Checkup, Class, show};
use gaterook_config::kubernetes::is_namespace;
use gaterook_config::{Connection, Invalid, Server, moment};
use gaterook_core::{Arguments, Connector, Effect, Fault, Freshness, Kind, Param, Plan, SECRET, Tool};
use gaterook_net::Access;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};

const CATALOGUE_LASTS: Duration = Duration::from_secs(300);
const DEFAULT_LIMIT: u64 = 100;

const WORD: Kind = Kind::Text { max_bytes: 320 };
const SELECTOR: Kind = Kind::Text { max_bytes: 4096 };
const KIND: Param =
    Param::required("kind", WORD, "As kubectl takes it: pods, deploy, events, certificates.cert-manager.io");
const NAME: Param = Param::optional("name", WORD, "One object's name");
const NAMESPACE: Param = Param::optional("namespace", WORD, "Optional if the connection has only one");
const LABELS: Param = Param::optional("labels", SELECTOR, "A label selector, as in app=web,tier!=db");
const FIELDS: Param =
    Param::optional("fields", SELECTOR, "A field selector, as in status.phase!=Running or type=Warning");
const EVENTS: Param =
    Param::optional("events", Kind::Flag, "The events about that object or kind instead, newest first");
const FULL: Param = Param::optional("full", Kind::Flag, "Whole objects in a list; managedFields too with `name`");
const LIMIT: Param = Param::optional("limit", Kind::Count { least: 1 }, "At most this many. 100 by default");
const CURSOR: Param = Param::optional("cursor", WORD, "From the last page, with the same other arguments");
const POD: Param = Param::required("pod", WORD, "The pod's name");
const CONTAINER: Param = Param::optional("container", WORD, "Needed if the pod has several");
const PREVIOUS: Param =
    Param::optional("previous", Kind::Flag, "The log of the container's last run, as after a crash");
const SINCE: Param = Param::optional("since", WORD, "As in 15m, `2 hours ago` or 2025-01-31T09:00:00Z");
const TAIL: Param = Param { description: "How many of the newest lines. 100 by default", ..LIMIT };
const OPERATION: Param = Param::required("operation", Kind::Choice(&["apply", "scale", "restart"]), "What to do");
const MANIFEST: Param = Param::optional(
    "manifest",
    Kind::Text { max_bytes: 256 << 10 },
    "For apply: one object in YAML or JSON, with only the fields to set. A field that an earlier apply here set, and \
     this one leaves out, is removed",
);
const WORKLOAD: Param = Param::optional("kind", WORD, "For scale and restart, with `name`: as in deployment");
const REPLICAS: Param = Param::optional("replicas", Kind::Count { least: 0 }, "For scale");

const GET: Tool = Tool {
    name: "k8s_get",
    description: "List Kubernetes objects of a kind, get one by name, or see events. list_connections shows the allowed \
                  namespaces and kinds.",
    effect: Effect::Reads,
    params: &[KIND, NAME, NAMESPACE, LABELS, FIELDS, EVENTS, FULL, LIMIT, CURSOR],
};
const LOGS: Tool = Tool {
    name: "k8s_logs",
    description: "Read a pod's log, newest first.",
    effect: Effect::Reads,
    params: &[POD, NAMESPACE, CONTAINER, PREVIOUS, SINCE, TAIL, CURSOR],
};
const CHANGE: Tool = Tool {
    name: "k8s_change",
    description: "Apply a manifest on the server's side, scale a workload, or restart its pods. It waits for a person: call \
                  this once, and poll approval_status.",
    effect: Effect::Changes,
    params: &[OPERATION, MANIFEST, WORKLOAD, NAME, NAMESPACE, REPLICAS],
};

pub struct Cluster {
    pub api: Api,
    pub veil: Veil,
    pub cursors: Cursors,
    namespaces: Vec<String>,
    kinds: Vec<String>,
    catalogue: Mutex<Option<(Instant, Arc<Catalogue>)>>,
}

struct Tools(Arc<Cluster>);

/// Why a call has no action.
enum Obstacle {
    Forbidden(String),
    Fault(Fault),
}

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Obstacle> {
    Err(Fault::Invalid(why.into()).into())
}

pub fn connector(server: &Server, connection: &Connection, access: Access) -> Result<Arc<dyn Connector>, Invalid> {
    Ok(Arc::new(Tools(Arc::new(Cluster {
        api: Api::new(server, connection, access)?,
        veil: Veil::new(connection),
        cursors: Cursors::default(),
        namespaces: connection.scope.clone(),
        kinds: kinds::allowed(&connection.kubernetes.kinds),
        catalogue: Mutex::default(),
    }))))
}

/// It becomes one part of a path, and must not lead to another.
fn object_name(name: &str) -> Result<String, Obstacle> {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || "/\\%".contains(c);
    match ["", ".", ".."].contains(&name) || name.contains(is_odd) {
        true => invalid(format!("`{name}` is not an object's name; give the name alone, with no kind or namespace")),
        false => Ok(name.into()),
    }
}

impl Cluster {
    async fn discover(&self) -> Result<Arc<Catalogue>, Fault> {
        let catalogue = Arc::new(Catalogue::discover(&self.api).await?);
        *self.catalogue.lock() = Some((Instant::now(), catalogue.clone()));
        Ok(catalogue)
    }

    /// An allowed kind. One that is not known may have been installed since the cluster was last asked.
    async fn resource(
        &self,
        freshness: Freshness,
        find: impl Fn(&Catalogue) -> Result<&Resource, Fault>,
    ) -> Result<Resource, Obstacle> {
        let known = self
            .catalogue
            .lock()
            .clone()
            .filter(|(at, _)| freshness == Freshness::Recent && at.elapsed() < CATALOGUE_LASTS);
        let catalogue = match known.filter(|(_, catalogue)| find(catalogue).is_ok()) {
            Some((_, catalogue)) => catalogue,
            None => self.discover().await?,
        };
        match find(&catalogue)? {
            resource if catalogue.allows(&self.kinds, resource) => Ok(resource.clone()),
            resource => Err(Obstacle::Forbidden(format!(
                "{} are not among this connection's kinds; see list_connections",
                resource.name()
            ))),
        }
    }

    async fn named(&self, kind: &str, freshness: Freshness) -> Result<Resource, Obstacle> {
        self.resource(freshness, |catalogue| catalogue.named(kind, &self.kinds)).await
    }

    fn namespace(&self, given: Option<&str>) -> Result<String, Obstacle> {
        let covers =
            |rule: &String, name: &str| rule.strip_suffix('*').map_or(rule == name, |start| name.starts_with(start));
        let all = show::list(&self.namespaces);
        match (given, &self.namespaces[..]) {
            (None, [only]) if is_namespace(only) => Ok(only.clone()),
            (None, _) => invalid(format!("pass `namespace`: this connection has {all}")),
            (Some(name), rules) if is_namespace(name) && rules.iter().any(|rule| covers(rule, name)) => Ok(name.into()),
            (Some(name), _) => {
                Err(Obstacle::Forbidden(format!("the namespace `{name}` is out of scope: this connection has {all}")))
            }
        }
    }

    async fn get(self: &Arc<Self>, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Obstacle> {
        let text = |param| arguments.text(param).filter(|text| !text.is_empty());
        let mut resource = self.named(arguments.text(&KIND).unwrap_or_default(), freshness).await?;
        let namespace = resource.is_namespaced.then(|| self.namespace(text(&NAMESPACE))).transpose()?;
        let (mut name, mut fields) = (text(&NAME).map(object_name).transpose()?, text(&FIELDS).map(String::from));
        if arguments.flag(&EVENTS) && !resource.is_core("events") {
            if text(&LABELS).is_some() {
                return invalid("events do not have their object's labels; pass its `name`, or no `labels`");
            }
            // With no namespace, this keeps to events about what belongs to none.
            let about = [
                ("kind", Some(resource.kind)),
                ("namespace", Some(namespace.clone().unwrap_or_default())),
                ("name", name.take()),
            ];
            let about = about.into_iter().filter_map(|(key, value)| Some(format!("involvedObject.{key}={}", value?)));
            fields = Some(Vec::from_iter(about.chain(fields)).join(","));
            resource = self.named("events", freshness).await?;
        } else if name.is_some() {
            arguments.expect("one object by `name`", &[LABELS, FIELDS, CURSOR], &[], &[])?;
        }
        let (labels, cursor) = (text(&LABELS).map(Into::into), text(&CURSOR).map(Into::into));
        let (is_full, limit) = (arguments.flag(&FULL), arguments.count(&LIMIT).unwrap_or(DEFAULT_LIMIT));
        let get = Get { cluster: self.clone(), resource, namespace, name, labels, fields, is_full, limit, cursor };
        Ok(if self.veil.is_probed_by(text(&LABELS), text(&FIELDS)) {
            let why = "its selector could test a guess at a masked value";
            Plan { probes_masked: true, ..Plan::new(Class::Unverified, why, get) }
        } else {
            Plan::new(Class::Read, "it only reads", get)
        })
    }

    async fn logs(self: &Arc<Self>, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Obstacle> {
        let text = |param| arguments.text(param).filter(|text| !text.is_empty());
        let (namespace, pod) = (self.namespace(text(&NAMESPACE))?, object_name(text(&POD).unwrap_or_default())?);
        let log = self.named("pods", freshness).await?.collection(Some(&namespace)).child(&pod).child("log");
        let request = log.with_any("container", text(&CONTAINER)).with("previous", arguments.flag(&PREVIOUS));
        let since = text(&SINCE).map(|since| moment(since, Timestamp::now(), &TimeZone::system())).transpose();
        let since = since.map_err(|why| Fault::Invalid(format!("`since`: {why}")))?;
        let request = request.with_any("sinceTime", since.map(|time| format!("{time:.0}")));
        let (limit, cursor) =
            (arguments.count(&TAIL).unwrap_or(DEFAULT_LIMIT), text(&CURSOR).map(Place::parse).transpose()?);
        Ok(Plan::new(Class::Read, "it only reads", Logs { cluster: self.clone(), request, limit, cursor }))
    }

    async fn change(self: &Arc<Self>, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Obstacle> {
        let (verb, mut namespace) =
            (arguments.text(&OPERATION).unwrap_or_default(), arguments.text(&NAMESPACE).map(String::from));
        let needed: &[Param] = match verb {
            "apply" => &[MANIFEST],
            "scale" => &[WORKLOAD, NAME, REPLICAS],
            _ => &[WORKLOAD, NAME],
        };
        let documents = arguments.text(&MANIFEST).map(manifest::documents).transpose()?;
        if documents.iter().flatten().any(manifest::holds_a_secret) {
            return Ok(Plan {
                on_record: vec![(MANIFEST.name, SECRET.into())],
                ..Plan::forbidden("Secrets are never changed")
            });
        }
        arguments.expect(verb, &[MANIFEST, WORKLOAD, NAME, REPLICAS], needed, &[])?;
        let (resource, name, operation) = match documents.map(Manifest::new).transpose()? {
            Some(Manifest { api_version, kind, name, namespace: own, object }) => {
                if own.is_some() && namespace.is_some() && own != namespace {
                    return invalid("`namespace` and the manifest's metadata.namespace differ");
                }
                namespace = namespace.or(own);
                (
                    self.resource(freshness, |all| all.declared(&api_version, &kind)).await?,
                    name,
                    Operation::Apply(object),
                )
            }
            None => (
                self.named(arguments.text(&WORKLOAD).unwrap_or_default(), freshness).await?,
                arguments.text(&NAME).unwrap_or_default().into(),
                arguments.count(&REPLICAS).map_or(Operation::Restart, Operation::Scale),
            ),
        };
        if let Some(why) = resource.protection() {
            return Err(Obstacle::Forbidden(why.into()));
        }
        let (namespace, name, kind) = (self.namespace(namespace.as_deref())?, object_name(&name)?, resource.name());
        if let Operation::Apply(object) = &operation {
            schema::check(&self.api, &resource, object).await?;
        }
        match operation {
            Operation::Scale(_) if !resource.scales => invalid(format!("{kind} cannot be scaled")),
            Operation::Scale(replicas) if i32::try_from(replicas).is_err() => invalid("`replicas` is too large"),
            Operation::Restart
                if !["deployments.apps", "statefulsets.apps", "daemonsets.apps"].contains(&kind.as_str()) =>
            {
                invalid("only a deployment, a statefulset or a daemonset can be restarted")
            }
            operation => {
                let reason = format!("it would {verb} {kind}/{name} in {namespace}");
                Ok(Plan::new(
                    Class::Write,
                    reason,
                    Change { cluster: self.clone(), resource, namespace, name, operation },
                ))
            }
        }
    }
}

#[async_trait]
impl Connector for Tools {
    fn tools(&self) -> &'static [Tool] {
        &[GET, LOGS, CHANGE]
    }

    fn about(&self) -> Option<(&'static str, Value)> {
        Some(("allowed", json!({"namespaces": self.0.namespaces, "kinds": self.0.kinds})))
    }

    async fn plan(&self, tool: &Tool, arguments: &Arguments, freshness: Freshness) -> Result<Plan, Fault> {
        let plan = match tool.name {
            name if name == GET.name => self.0.get(arguments, freshness).await,
            name if name == LOGS.name => self.0.logs(arguments, freshness).await,
            _ => self.0.change(arguments, freshness).await,
        };
        plan.or_else(|obstacle| match obstacle {
            Obstacle::Forbidden(why) => Ok(Plan::forbidden(why)),
            Obstacle::Fault(fault) => Err(fault),
        })
    }

    async fn test(&self) -> Result<Checkup, Fault> {
        let Cluster { api, kinds, namespaces, .. } = &*self.0;
        let catalogue = self.0.discover().await?;
        let unknown = kinds.iter().filter(|kind| catalogue.first(kind).is_none());
        let mut warnings = Vec::from_iter(unknown.map(|kind| format!("the cluster has no kind `{kind}`")));
        for name in namespaces.iter().filter(|name| is_namespace(name)) {
            let namespace = Request::to(["api", "v1", "namespaces", name]);
            if api.ask(&namespace).await?.status == StatusCode::NOT_FOUND {
                warnings.push(format!("the cluster has no namespace `{name}`"));
            } else if api.ask(&namespace.child("pods").with("limit", 1)).await?.status == StatusCode::FORBIDDEN {
                warnings.push(format!("the login may not list pods in `{name}`"));
            }
        }
        let version = api.get(&Request::to(["version"])).await?;
        Ok(Checkup { server: format!("Kubernetes {}", show::plain(&version["gitVersion"])), warnings })
    }
}
