//! Loki and Google Cloud Logging cannot be run here. These answer as their API references say, for the queries that
//! Gaterook sends, and refuse every fifth call as being over the rate limit.

use super::kept::Line;
use crate::harness::{Answer, Seen, Web};
use jiff::Timestamp;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub type Lines = Arc<Mutex<Vec<Line>>>;

fn limited(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Web {
    let calls = AtomicUsize::new(0);
    Web::start(move |seen| match seen.path() != "/token" && calls.fetch_add(1, Ordering::Relaxed) % 5 == 4 {
        true => Answer::new(429, "too many outstanding requests").with("Retry-After", "0"),
        false => answer(seen),
    })
}

fn in_order(lines: &Lines, newest_first: bool, keeps: impl Fn(&Line) -> bool) -> Vec<(usize, Line)> {
    let mut found = Vec::from_iter(lines.lock().iter().cloned().enumerate().filter(|(_, line)| keeps(line)));
    found.sort_by_key(|(_, line)| line.time);
    if newest_first {
        found.reverse();
    }
    found
}

pub fn loki(lines: Lines) -> Web {
    let (matcher, stage) =
        (Regex::new(r#"(\w+)(=~|=)"([^"]*)""#).unwrap(), Regex::new(r#"^(?:\|[=~] "([^"]*)")?$"#).unwrap());
    limited(move |seen| {
        if seen.header("authorization") != "Bearer loki-canary" || seen.header("x-scope-orgid") != "acme" {
            return Answer::new(401, "no org id");
        }
        let given: HashMap<_, _> =
            url::form_urlencoded::parse(seen.line.split_once('?').unwrap().1.as_bytes()).collect();
        let query = given.get("query").or(given.get("match[]")).unwrap();
        let (selector, pipeline) = query.split_once('}').unwrap();
        let Some(filter) = stage.captures(pipeline.trim()) else {
            return Answer::new(400, format!("parse error at line 1: syntax error in {pipeline}"));
        };
        let filter = Regex::new(filter.get(1).map_or("", |it| it.as_str())).unwrap();
        let whole = |value: &str| Regex::new(&format!("^(?:{value})$")).unwrap();
        let matchers = Vec::from_iter(matcher.captures_iter(selector).map(|it| (it[1].to_owned(), whole(&it[3]))));
        let labels = |app| json!({"app": app, "team": if app == "payroll" { "hr" } else { "shop" }});
        let nanos = |name, otherwise| given.get(name).map_or(otherwise, |nanos| nanos.parse().unwrap());
        let found = in_order(&lines, given.get("direction").is_none_or(|it| it == "backward"), |line| {
            matchers.iter().all(|(name, value)| value.is_match(labels(line.app)[name].as_str().unwrap_or_default()))
                && (nanos("start", 0)..nanos("end", i128::MAX)).contains(&line.time.as_nanosecond())
                && filter.is_match(&line.text)
        });
        let (limit, mut streams) = (nanos("limit", 5000) as usize, BTreeMap::<_, Vec<Value>>::new());
        for (_, line) in found.into_iter().take(limit) {
            streams.entry(line.app).or_default().push(json!([line.time.as_nanosecond().to_string(), line.text, {}]));
        }
        let result =
            Vec::from_iter(streams.iter().map(|(app, values)| json!({"stream": labels(app), "values": values})));
        let data = match seen.path() {
            _ if limit > 5000 => return Answer::new(400, "max entries limit per query exceeded"),
            "/loki/api/v1/series" => streams.into_keys().map(labels).collect(),
            "/loki/api/v1/query_range" => {
                json!({"resultType": "streams", "encodingFlags": ["categorize-labels"], "result": result})
            }
            _ => return Answer::new(404, "404 page not found"),
        };
        Answer::json(200, json!({"status": "success", "data": data}))
    })
}

/// Before each page of entries comes an empty one.
pub fn google(lines: Lines) -> Web {
    let term = Regex::new(
        r#"^(timestamp>=|timestamp<=|logName=|resource\.labels\."\w+"=)?"([^"]*)"$|^severity(?:>=\w+|=DEFAULT)$"#,
    )
    .unwrap();
    limited(move |seen| {
        let refusal =
            |code: u16, message: &str| Answer::json(code, json!({"error": {"code": code, "message": message}}));
        match seen.line.as_str() {
            "POST /token" => return Answer::json(200, json!({"access_token": "google-canary", "expires_in": 3600})),
            "POST /v2/entries:list" if seen.header("authorization") == "Bearer google-canary" => {}
            _ => return refusal(401, "Request had invalid authentication credentials"),
        }
        let body: Value = serde_json::from_str(&seen.body).unwrap();
        let clauses = body["filter"].as_str().unwrap().split(" AND ").map(|clause| {
            clause.trim_matches(['(', ')', '\n']).split(" OR ").map(|it| term.captures(it)).collect::<Option<Vec<_>>>()
        });
        let Some(clauses) = clauses.collect::<Option<Vec<_>>>() else { return refusal(400, "Unparseable filter") };
        let name = |line: &Line| format!("projects/{}/logs/stdout", line.app);
        let holds = |line: &Line, term: &regex::Captures<'_>| match (term.get(1).map(|it| it.as_str()), term.get(2)) {
            (_, None) => term[0].ends_with("DEFAULT"),
            (Some("timestamp>="), _) => line.time >= term[2].parse::<Timestamp>().unwrap(),
            (Some("timestamp<="), _) => line.time <= term[2].parse::<Timestamp>().unwrap(),
            (Some("logName="), _) => name(line) == term[2],
            (Some(_), _) => line.app == &term[2],
            (None, _) => line.text.to_lowercase().contains(&term[2].to_lowercase()),
        };
        let found = in_order(&lines, body["orderBy"] == "timestamp desc", |line| {
            body["resourceNames"].as_array().unwrap().contains(&json!(format!("projects/{}", line.app)))
                && clauses.iter().all(|terms| terms.iter().any(|term| holds(line, term)))
        });
        let token = body["pageToken"].as_str().unwrap_or_default();
        let Some(start) = token.strip_prefix('+') else {
            return Answer::json(200, json!({"nextPageToken": format!("+{token}")}));
        };
        let (start, size) = (start.parse().unwrap_or(0), body["pageSize"].as_u64().unwrap().min(150) as usize);
        let entry = |(id, line): &(usize, Line)| {
            let resource = json!({"type": "cloud_run_revision", "labels": {"service_name": line.app}});
            let mut entry = json!({"logName": name(line), "insertId": id.to_string(), "timestamp": line.time, "resource": resource});
            match serde_json::from_str(&line.text) {
                Ok(payload) => entry["jsonPayload"] = payload,
                Err(_) => entry["textPayload"] = json!(line.text),
            }
            entry
        };
        let mut page = json!({"entries": Vec::from_iter(found.iter().skip(start).take(size).map(entry))});
        if start + size < found.len() {
            page["nextPageToken"] = json!((start + size).to_string());
        }
        Answer::json(200, page)
    })
}
