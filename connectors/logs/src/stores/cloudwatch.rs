//! Amazon CloudWatch Logs. Each call names one log group, so no pattern can reach another.

use super::client::Client;
use super::{Ask, Batch, Next, Row, Store};
use crate::backend::Work;
use crate::pattern::in_any_case;
use crate::query::Query;
use gaterook_config::{Connection, Invalid, Path};
use gaterook_core::Fault;
use gaterook_net::aws::{Ambient, Credentials, Service};
use gaterook_net::outbound::causes;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const MAX_GROUPS_SEARCHED: usize = 20;

pub struct CloudWatch {
    client: Client,
    scope: Vec<String>,
    region: String,
    ambient: Ambient,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Groups {
    log_groups: Vec<Group>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    log_group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Events {
    events: Vec<Event>,
    next_token: Option<String>,
    next_forward_token: Option<String>,
    next_backward_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    timestamp: i64,
    message: String,
    #[serde(default)]
    event_id: String,
    log_stream_name: Option<String>,
}

impl CloudWatch {
    pub fn new(client: Client, connection: &Connection) -> Result<Self, Invalid> {
        let in_host =
            client.base.host_str().and_then(|host| host.split('.').skip_while(|part| !part.starts_with("logs")).nth(1));
        let region = connection.logs.region.as_deref().or(in_host).map(String::from);
        let region = region.ok_or_else(|| {
            Invalid::new("the URL is as in https://logs.eu-west-1.amazonaws.com; for another, set logs.region")
        })?;
        if connection.scope.is_empty() {
            return Err(Invalid::new("`scope` must list log groups or patterns, as in /ecs/shop-*"));
        } else if connection.password.is_some() && client.login.user.is_empty() {
            return Err(Invalid::new(
                "the URL's user must be the access key's id, as in https://AKIA…@logs.eu-west-1.amazonaws.com",
            ));
        }
        Ok(Self { client, scope: connection.scope.clone(), region, ambient: Ambient::default() })
    }

    async fn credentials(&self) -> Result<Credentials, Fault> {
        match self.client.login.password().await? {
            Some(key) => Ok(Credentials::new(&self.client.login.user, key.expose_secret(), None, None, "gaterook")),
            None => self.ambient.credentials(&self.region).await.map_err(|error| Fault::Outage(causes(&*error))),
        }
    }

    fn call<T: DeserializeOwned>(&self, action: &str, mut body: Value, work: &Work) -> Result<T, Fault> {
        body.as_object_mut().into_iter().for_each(|body| body.retain(|_, value| !value.is_null()));
        self.client.ask(work, async |client| {
            let (url, region, credentials) = (self.client.base.as_str(), &*self.region, self.credentials().await?);
            let (service, target) =
                (Service { url, name: "logs", region, credentials }, format!("Logs_20140328.{action}"));
            service.request(client, &target, &body).map_err(|error| Fault::Outage(causes(&*error)))
        })
    }

    fn groups(&self, patterns: &[String], work: &Work) -> Result<BTreeSet<String>, Fault> {
        let mut all = BTreeSet::new();
        for pattern in patterns {
            let (prefix, mut token) = (pattern.split('*').next().filter(|prefix| !prefix.is_empty()), None);
            loop {
                let page: Groups =
                    self.call("DescribeLogGroups", json!({"logGroupNamePrefix": prefix, "nextToken": token}), work)?;
                all.extend(
                    page.log_groups
                        .into_iter()
                        .map(|group| group.log_group_name)
                        .filter(|name| Path::matches_in_case(pattern, name)),
                );
                token = page.next_token;
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(all)
    }
}

impl Store for CloudWatch {
    fn about(&self) -> Value {
        json!({"source": "a log group, or a pattern within the scope", "native": "filter pattern", "scope": self.scope})
    }

    fn sources(&self, work: &Work) -> Result<Vec<Value>, Fault> {
        Ok(self.groups(&self.scope, work)?.into_iter().map(|name| json!({"source": name})).collect())
    }

    fn is_in_scope(&self, query: &Query) -> Result<bool, Fault> {
        Ok(query
            .source
            .as_ref()
            .is_none_or(|source| self.scope.iter().any(|pattern| Path::matches_in_case(pattern, source))))
    }

    fn parts(&self, query: &Query, work: &mut Work) -> Result<Vec<String>, Fault> {
        let patterns = query.source.as_ref().map_or(&self.scope[..], std::slice::from_ref);
        let (patterns, names): (Vec<_>, Vec<_>) = patterns.iter().cloned().partition(|it| it.contains('*'));
        let mut groups = self.groups(&patterns, work)?;
        groups.extend(names);
        match groups.len() {
            0 => Err(Fault::Rejected("there is no such log group; see logs_sources".into())),
            1..=MAX_GROUPS_SEARCHED => Ok(Vec::from_iter(groups)),
            count => Err(Fault::Invalid(format!(
                "that is {count} log groups, and a search takes {MAX_GROUPS_SEARCHED}; pass `source`"
            ))),
        }
    }

    fn fetch(&self, ask: &Ask<'_>, work: &Work) -> Result<Batch, Fault> {
        let (group, from, to) = (ask.part, ask.from.as_millisecond(), ask.to.as_millisecond());
        let Events { mut events, next_token, next_forward_token, next_backward_token } = match ask.stream {
            // Unlike the other call's, its end is outside the range.
            Some(stream) => {
                let body = json!({
                    "logGroupName": group, "logStreamName": stream, "startTime": from, "endTime": to + 1,
                    "limit": ask.size, "startFromHead": !ask.newest_first, "nextToken": ask.token,
                });
                self.call("GetLogEvents", body, work)?
            }
            None => {
                let words = Vec::from_iter(ask.words().iter().map(|word| in_any_case(word))).join("|");
                let pattern = ask.native().map(String::from).or((!words.is_empty()).then(|| format!("%{words}%")));
                let body = json!({
                    "logGroupName": group, "startTime": from, "endTime": to, "filterPattern": pattern,
                    "limit": ask.size, "nextToken": ask.token,
                });
                self.call("FilterLogEvents", body, work)?
            }
        };
        // A stream has ended only when the token that was sent comes back.
        let onward = if ask.newest_first { next_backward_token } else { next_forward_token };
        let next_token = next_token.or(onward.filter(|token| Some(token.as_str()) != ask.token));
        events.sort_by_key(|event| event.timestamp);
        if ask.newest_first {
            events.reverse();
        }
        let row = |event: Event| {
            let (stream, time) =
                (event.log_stream_name.unwrap_or_default(), Timestamp::from_millisecond(event.timestamp));
            Row::new(
                event.event_id,
                stream.clone(),
                time.unwrap_or_default(),
                &format!("{group} {stream}"),
                event.message,
                None,
            )
        };
        Ok(Batch { rows: events.into_iter().map(row).collect(), next: next_token.map_or(Next::End, Next::Token) })
    }

    fn only_ascends(&self) -> bool {
        true
    }
}
