//! An OAuth client and its browser, by hand. They speak to a tunnel's listener as its carrier would.

use crate::harness::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use url::{Url, form_urlencoded};

pub const CALLBACK: &str = "https://app.example/callback";
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone)]
pub struct Site {
    pub view: Value,
    pub listener: String,
    pub url: Url,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub struct App {
    pub site: Site,
    pub id: String,
}

pub struct Page {
    pub path: String,
    pub id: String,
    pub code: String,
}

impl From<Value> for Site {
    fn from(view: Value) -> Self {
        let text = |key: &str| view[key].as_str().unwrap();
        Self { listener: text("listener").into(), url: text("url").parse().unwrap(), view }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    pub fn json(&self) -> Value {
        self.body.parse().unwrap()
    }

    #[track_caller]
    pub fn text(&self, key: &str) -> String {
        self.json()[key].as_str().unwrap_or_else(|| panic!("no {key} in {self:?}")).into()
    }
}

/// The usual parameters, with `changes` in place of their namesakes.
fn encode(usual: Pairs, changes: Pairs) -> String {
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(kept.chain(changes)).finish()
}

impl Site {
    pub fn send(&self, method: &str, path: &str, headers: Pairs, body: &str) -> Reply {
        let host = headers.iter().all(|(name, _)| *name != "Host").then_some(("Host", self.url.authority()));
        let headers: String =
            headers.iter().copied().chain(host).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (mut stream, mut reply) = (TcpStream::connect(&self.listener).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        // A server that refuses early may close before it has read everything.
        let _ = stream.write_all(request.as_bytes());
        let _ = stream.read_to_string(&mut reply);
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: &str) -> Reply {
        self.send("POST", path, &[], body)
    }

    pub fn http(&self, token: &str) -> Http {
        Http { address: self.listener.clone(), path: self.url.path().into(), token: token.into() }
    }

    pub fn status_for(&self, token: &str) -> u16 {
        list_tools(&self.http(token), &[])
    }

    pub fn register(&self, name: &str) -> App {
        let reply =
            self.post("/oauth/register", &json!({"client_name": name, "redirect_uris": [CALLBACK]}).to_string());
        assert_eq!(reply.status, 201, "{reply:?}");
        App { site: self.clone(), id: reply.text("client_id") }
    }
}

pub fn list_tools(http: &Http, headers: Pairs) -> u16 {
    http.post(headers, &json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string()).0
}

impl App {
    pub fn at(&self, site: &Site) -> Self {
        Self { site: site.clone(), id: self.id.clone() }
    }

    pub fn authorize(&self, changes: Pairs) -> Reply {
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", CALLBACK),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("resource", self.site.url.as_str()),
            ("state", "mine"),
        ];
        self.site.get(&format!("/oauth/authorize?{}", encode(&usual, changes)))
    }

    #[track_caller]
    pub fn ask(&self) -> Page {
        let asked = self.authorize(&[]);
        assert_eq!(asked.status, 303, "{asked:?}");
        let html = self.site.get(asked.header("location")).body;
        let [id, code] = ["id", "code"]
            .map(|it| html.split(&format!("id=\"{it}\">")).nth(1).unwrap().split('<').next().unwrap().into());
        Page { path: asked.header("location").into(), id, code }
    }

    /// What the browser brings back once the operator has decided.
    #[track_caller]
    pub fn outcome(&self, page: &Page) -> BTreeMap<String, String> {
        let back = self.site.get(&page.path);
        let query = back.header("location").strip_prefix(&format!("{CALLBACK}?")).unwrap();
        let outcome: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        assert_eq!((&*outcome["state"], &outcome["iss"]), ("mine", &self.site.url.origin().ascii_serialization()));
        outcome
    }

    pub fn code(&self, rook: &Rook) -> String {
        let page = self.ask();
        rook.ok(&["approval", "approve", &page.id, "--code", &page.code]);
        self.outcome(&page)["code"].clone()
    }

    pub fn spend(&self, code: &str, changes: Pairs) -> Reply {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", CALLBACK),
        ];
        self.token(&grant, changes)
    }

    pub fn refresh(&self, token: &str, changes: Pairs) -> Reply {
        self.token(&[("grant_type", "refresh_token"), ("refresh_token", token)], changes)
    }

    fn token(&self, grant: Pairs, changes: Pairs) -> Reply {
        let usual = [grant, &[("client_id", &self.id), ("resource", self.site.url.as_str())]].concat();
        self.site.post("/oauth/token", &encode(&usual, changes))
    }

    pub fn sign_in(&self, rook: &Rook) -> [String; 2] {
        tokens(&self.spend(&self.code(rook), &[]))
    }
}

#[track_caller]
pub fn tokens(reply: &Reply) -> [String; 2] {
    [reply.text("access_token"), reply.text("refresh_token")]
}
