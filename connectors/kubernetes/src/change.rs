//! A change's preview, which is the server's dry run, and its guard, which is the version that was reviewed.

use crate::api::{Answer, Request};
use crate::diff::{self, Difference};
use crate::kinds::Resource;
use crate::tools::Cluster;
use async_trait::async_trait;
use gaterook_api::effect::{Count, Field, Impact, Preview, Sample, Unit, Verb};
use gaterook_api::show;
use gaterook_core::{Action, Budget, Cell, Fault, Masker, Output, Permit, Step, digest, markers};
use gaterook_net::outbound::because;
use jiff::Timestamp;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

const MANAGER: &str = "gaterook";
/// No object has this version. An apply that names it still creates one, and is refused if one is there.
const NO_VERSION: &str = "1";
const SHOWN_DIFFERENCES: usize = 200;
/// The gateway cuts a preview's values to this.
const SHOWN_BYTES: usize = 200;
/// Through these, any field that names a Secret, and all of a `securityContext`, a pod reads more or gets more rights.
const POWERS: &str = "serviceAccount serviceAccountName serviceAccountToken automountServiceAccountToken hostPath \
    hostNetwork hostPID hostIPC hostPort hostUsers shareProcessNamespace runtimeClassName persistentVolumeClaim csi nfs \
    secret secretName secretRef secretKeyRef imagePullSecrets";

pub struct Change {
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
    pub operation: Operation,
}

pub enum Operation {
    Apply(Value),
    Scale(u64),
    Restart,
}

impl Change {
    fn target(&self) -> String {
        format!("{}/{} in {}", self.resource.name(), self.name, self.namespace)
    }

    fn object(&self) -> Request {
        let object = self.resource.collection(Some(&self.namespace)).child(&self.name);
        if matches!(self.operation, Operation::Scale(_)) { object.child("scale") } else { object }
    }

    /// Null if an apply would create it.
    async fn current(&self) -> Result<Value, Fault> {
        match (self.cluster.api.ask(&self.object()).await?, &self.operation) {
            (answer, Operation::Apply(_)) if answer.status == StatusCode::NOT_FOUND => Ok(Value::Null),
            (answer, _) => match answer.into_body()? {
                object if object["metadata"]["resourceVersion"].is_string() => Ok(object),
                _ => Err(Fault::Rejected("it has no resourceVersion, so a change to it cannot be guarded".into())),
            },
        }
    }

    fn impact(&self, current: &Value) -> Impact {
        let verb = if current.is_null() { Verb::Insert } else { Verb::Update };
        let version = json!([current["metadata"]["uid"], current["metadata"]["resourceVersion"]]).to_string();
        let fingerprint = Some(digest(&[version.as_bytes()]));
        Impact { unit: Some(Unit::Object), fingerprint, ..Impact::new(0, self.target(), verb, Count::Exact(1)) }
    }

    /// One that the server takes only while the object is as `current` has it.
    fn patch(&self, current: &Value, forces: bool) -> Result<Request, Fault> {
        let mut body = match &self.operation {
            Operation::Apply(manifest) => manifest.clone(),
            Operation::Scale(replicas) => json!({"spec": {"replicas": replicas}}),
            Operation::Restart if current["spec"]["paused"] == true => {
                return Err(Fault::Rejected(
                    "its rollout is paused, so nothing would restart; apply spec.paused: false first".into(),
                ));
            }
            Operation::Restart => {
                let annotations = json!({"kubectl.kubernetes.io/restartedAt": format!("{:.0}", Timestamp::now())});
                json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})
            }
        };
        for key in ["uid", "resourceVersion"] {
            let (own, live) = (&mut body["metadata"][key], &current["metadata"][key]);
            if !own.is_null() && own != live {
                return Err(Fault::Rejected(format!(
                    "the manifest's metadata.{key} is not the object's; read it again, or leave that out"
                )));
            }
            *own = if live.is_null() && key == "resourceVersion" { NO_VERSION.into() } else { live.clone() };
        }
        let request = self.object().with("fieldManager", MANAGER).with("fieldValidation", "Strict");
        Ok(match self.operation {
            Operation::Apply(_) => request.with("force", forces).patching("application/apply-patch+yaml", &body),
            _ => request.patching("application/merge-patch+json", &body),
        })
    }

    async fn rehearse(&self, current: &Value, forces: bool) -> Result<Answer, Fault> {
        self.cluster.api.ask(&self.patch(current, forces)?.with("dryRun", "All")).await
    }

    /// The object as the server would leave it, or has left it.
    fn outcome(&self, answer: Answer, current: &Value) -> Result<Value, Fault> {
        if answer.status == StatusCode::CONFLICT {
            return Err(self.changed());
        }
        answer.into_body().map_err(|fault| self.cluster.veil.scrub(fault, current))
    }

    fn changed(&self) -> Fault {
        Fault::Rejected(format!(
            "{} has changed since it was reviewed or read. To have it reviewed as it now stands, send it with again: true",
            self.target()
        ))
    }

    fn differences(&self, before: &Value, after: &Value) -> Vec<Difference> {
        // A Scale leaves out a zero.
        let replicas = |scale: &Value| json!({"spec": {"replicas": scale["spec"]["replicas"].as_u64().unwrap_or(0)}});
        match self.operation {
            Operation::Scale(_) => diff::between(&replicas(before), &replicas(after), &self.cluster.veil),
            _ => diff::between(before, after, &self.cluster.veil),
        }
    }

    fn warnings(&self, differences: &[Difference]) -> Vec<String> {
        let count =
            |holds: fn(&Difference) -> bool| Some(differences.iter().filter(|it| holds(it)).count()).filter(|n| *n > 0);
        // To remove a restriction gives a power too.
        let paths = Vec::from_iter(differences.iter().map(Difference::path));
        let powers = BTreeSet::from_iter(paths.iter().flat_map(|path| powers(path)));
        // The gateway masks what this one finds, once the preview has left here.
        let masker = Masker::new(&[], &Default::default(), [0; 16]).ok();
        let is_masked =
            |text: &str| markers(text).next().is_some() || masker.as_ref().is_none_or(|it| it.text(text) != text);
        let masked = differences.iter().filter(|it| it.after.as_deref().is_some_and(is_masked));
        let masked = Vec::from_iter(masked.map(Difference::path));
        let unshown = differences.len().checked_sub(SHOWN_DIFFERENCES).filter(|more| *more > 0);
        let warnings = [
            matches!(self.operation, Operation::Restart)
                .then(|| "its pods are replaced, as its update strategy says".into()),
            matches!(self.operation, Operation::Scale(0)).then(|| "no pod will be left".into()),
            count(|it| it.after.is_none()).map(|n| format!("it removes {}", show::count(n, "value"))),
            (!powers.is_empty()).then(|| format!("it sets what a pod can read or do: {}", show::list(&powers))),
            count(|it| it.after.as_ref().is_some_and(|value| value.len() > SHOWN_BYTES))
                .map(|n| format!("it sets {} too long to show here; read the manifest", show::count(n, "value"))),
            (!masked.is_empty()).then(|| {
                let (count, some) = (show::count(masked.len(), "value"), show::list(&masked[..masked.len().min(5)]));
                format!("it sets {count} MASKED here; read the manifest for {some}")
            }),
            unshown.map(|n| format!("{n} more differences are NOT SHOWN; read the manifest")),
        ];
        warnings.into_iter().flatten().collect()
    }

    async fn study(&self) -> Result<Preview, Fault> {
        let current = self.current().await?;
        // Only a refusal tells whose fields it takes.
        let mut answer = self.rehearse(&current, false).await?;
        let taken = answer
            .causes()
            .filter_map(|(field, said)| Some(format!("{field} from {}", said.strip_prefix("conflict with ")?)));
        let taken = Vec::from_iter(taken);
        if !taken.is_empty() {
            answer = self.rehearse(&current, true).await?;
        }
        let differences = self.differences(&current, &self.outcome(answer, &current)?);
        let mut warnings = self.warnings(&differences);
        warnings
            .extend((!taken.is_empty()).then(|| {
                format!("it takes fields from other managers, who may set them back: {}", show::list(&taken))
            }));
        let sample = |Difference { parent, name, before, after }| {
            let before = before.or((!current.is_null()).then(|| "unset".into()));
            let field = Field { name, before, after: after.or(Some("REMOVED".into())) };
            Sample { key: Some(parent).filter(|parent| !parent.is_empty()), fields: vec![field] }
        };
        let mut samples = Vec::from_iter(differences.into_iter().take(SHOWN_DIFFERENCES).map(sample));
        if samples.is_empty() {
            samples.push(Sample { key: None, fields: Vec::new() });
        }
        let no_undo = Some("Kubernetes acts on it at once; only another change can set it back".into());
        Ok(Preview {
            impacts: vec![Impact { samples, ..self.impact(&current) }],
            warnings,
            no_undo,
            ..Preview::default()
        })
    }

    /// Everything up to the change itself. Returns the object, and what the dry run made of it.
    async fn guard(&self, permit: &Permit) -> Result<(Value, Value, RequestBuilder), Fault> {
        let (current, terms) = (self.current().await?, &permit.terms);
        terms.tally(1).admit(&self.impact(&current)).map_err(|_| self.changed())?;
        // The server answers some bad manifests with a 500, which after a real write would leave a doubt.
        let rehearsed = self.outcome(self.rehearse(&current, true).await?, &current)?;
        if terms.was_reviewed() && !terms.counted(0) {
            return Err(Fault::Rejected(
                "its dry run failed at the review, so nobody saw its effect; send it with again: true".into(),
            ));
        }
        let ready = self.cluster.api.prepare(&self.patch(&current, true)?).await?;
        Ok((current, rehearsed, ready))
    }
}

fn powers(path: &str) -> impl Iterator<Item = &str> {
    let parts = path.split(['.', '[']);
    let is_one = |(above, part): &(&str, &str)| {
        *above == "securityContext" || part.ends_with("SecretRef") || POWERS.split_whitespace().any(|it| it == *part)
    };
    std::iter::once("").chain(parts.clone()).zip(parts).filter(is_one).map(|(_, part)| part)
}

#[async_trait]
impl Action for Change {
    async fn preview(&self, budget: &Budget) -> Result<Preview, Fault> {
        budget.limit(self.study()).await
    }

    async fn execute(self: Box<Self>, permit: Permit) -> Result<Output, Fault> {
        let (current, rehearsed, ready) = permit.limit(self.guard(&permit)).await?;
        permit.check()?;
        let response = match permit.limit(async { Ok(ready.send().await) }).await {
            Ok(Ok(response)) => response,
            Ok(Err(cause)) if cause.is_connect() => return Err(Fault::Outage(because(cause))),
            Ok(Err(cause)) => return Err(Fault::Unknown(because(cause))),
            Err(fault) => return Err(Fault::Unknown(fault.to_string())),
        };
        // The status is the outcome, whatever becomes of the body.
        let status = response.status();
        let answer = permit.limit(Answer::read(response)).await.unwrap_or(Answer { status, body: rehearsed });
        let after = self.outcome(answer, &current).map_err(|fault| match fault {
            Fault::Rejected(why) | Fault::Outage(why) if status.is_server_error() => Fault::Unknown(why),
            fault => fault,
        })?;

        let (differences, mut table) = (self.differences(&current, &after), permit.table(None));
        ["field", "change"].into_iter().for_each(|column| table.add_column(column, "text"));
        for difference in &differences {
            if table.start_row() {
                table.push(Cell::Text(&difference.path()));
                table.push(Cell::Text(if difference.after.is_some() { "set" } else { "removed" }));
            }
        }
        let (rows_changed, returned) =
            (Some(u64::from(!differences.is_empty())), Some(table).filter(|_| !current.is_null()));
        Ok(Output::Changed(vec![Step { rows_changed, returned }]))
    }
}
