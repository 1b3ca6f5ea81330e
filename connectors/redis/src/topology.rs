//! Finds the server for a key, and keeps idle links. It asks Sentinel and follows a cluster itself, so that every
//! link has the connection's own TLS settings and a bound on what it reads.

use crate::link::{Error, Link, parse};
use gaterook_core::Fault;
use gaterook_net::{Login, Target};
use parking_lot::Mutex;
use redis::{Value, cmd};
use secrecy::SecretString;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

const MAX_IDLE: usize = 16;

/// A cluster's member as HOST:PORT, or None for the server that the URL leads to.
pub type Node = Option<String>;

pub struct Topology {
    pub login: Arc<Login>,
    idle: Mutex<HashMap<(Node, i64), Vec<Link>>>,
    /// As redirections have shown them.
    slots: Mutex<HashMap<u16, String>>,
}

/// Where a piece of work runs. The key decides, if it has one.
#[derive(Clone)]
pub struct Place {
    pub database: i64,
    pub node: Node,
    slot: Option<u16>,
    tries: u8,
}

impl Place {
    pub fn at(node: Node, database: i64) -> Self {
        Self { database, node, slot: None, tries: 0 }
    }
}

/// Runs `$work` with `$link`, again after a redirection or on a link that had died while idle. So it must change nothing
/// before it fails with either. A macro, since an async closure's future cannot yet be required to be `Send`.
macro_rules! on_link {
    ($topology:expr, $place:expr, |$link:ident| $work:expr) => {{
        let mut place: $crate::topology::Place = $place;
        loop {
            let mut leased = $topology.lease(&mut place).await?;
            let $link = &mut leased;
            let result: Result<_, $crate::link::Error> = async { $work }.await;
            match result {
                Ok(answer) => break $topology.give_back(&place, leased, answer),
                Err(error) => $topology.recover(&mut place, error)?,
            }
        }
    }};
}
pub(crate) use on_link;

impl Topology {
    pub fn new(login: Arc<Login>) -> Self {
        Self { login, idle: Mutex::default(), slots: Mutex::default() }
    }

    pub fn place_of(&self, key: &[u8], database: i64) -> Place {
        let slot = slot(key);
        Place { slot: Some(slot), ..Place::at(self.slots.lock().get(&slot).cloned(), database) }
    }

    pub async fn lease(&self, place: &mut Place) -> Result<Link, Fault> {
        let idle = self.idle.lock().get_mut(&(place.node.clone(), place.database)).and_then(Vec::pop);
        if let Some(link) = idle {
            return Ok(link);
        }
        match self.open(&place.node, place.database).await {
            // Another member may have taken its keys over.
            Err(_) if place.slot.is_some() && place.node.take().is_some() => {
                self.slots.lock().clear();
                self.open(&None, place.database).await
            }
            opened => opened,
        }
    }

    pub fn give_back<T>(&self, place: &Place, link: Link, answer: T) -> T {
        let mut idle = self.idle.lock();
        let links = idle.entry((place.node.clone(), place.database)).or_default();
        links.extend((links.len() < MAX_IDLE).then_some(link));
        answer
    }

    pub fn recover(&self, place: &mut Place, error: Error) -> Result<(), Fault> {
        place.tries += 1;
        match (error, place.slot) {
            (Error::Moved(node), Some(slot)) if place.tries <= 3 => {
                self.slots.lock().insert(slot, node.clone());
                place.node = Some(node);
            }
            (Error::Lost(_), _) if place.tries <= 1 => self.idle.lock().clear(),
            (error, _) => return Err(error.into()),
        }
        Ok(())
    }

    /// Those that hold keys, in a stable order.
    pub async fn primaries(&self, database: i64) -> Result<Vec<Node>, Fault> {
        Ok(on_link!(self, Place::at(None, database), |link| {
            if link.fact("mode") != "cluster" {
                return Ok(vec![None]);
            }
            let mut nodes = BTreeSet::new();
            for range in link.ask::<Vec<Vec<Value>>>(cmd("CLUSTER").arg("SLOTS")).await? {
                let mut primary = parse::<Vec<Value>>(range.into_iter().nth(2).unwrap_or_default())?.into_iter();
                let (host, port): (Option<String>, u16) =
                    (crate::link::next(&mut primary)?, crate::link::next(&mut primary)?);
                nodes.insert(Some(format!("{}:{port}", host.unwrap_or_default())));
            }
            Ok(Vec::from_iter(nodes))
        }))
    }

    pub async fn open(&self, node: &Node, database: i64) -> Result<Link, Fault> {
        let login = &*self.login;
        let open = |password: SecretString| async move {
            let at = async |target: Target| Link::open(login, &target, database, Some(password.clone())).await;
            if let Some((host, port)) = node.as_ref().and_then(|node| node.rsplit_once(':')) {
                let host =
                    Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty()).unwrap_or(&login.server.host);
                return at(Target::Tcp { host: host.into(), port: port.parse().unwrap_or_default() }).await;
            }
            let seeds: Vec<_> =
                login.server.hosts().skip(1).map(|(host, port)| Target::Tcp { host: host.into(), port }).collect();
            // One that is down must leave time for the others.
            let (patience, mut last) = (login.connect_timeout / (seeds.len() as u32 + 1), Fault::Deadline);
            for seed in std::iter::once(login.target.clone()).chain(seeds) {
                let attempt = async {
                    let Some(name) = login.option("sentinel") else { return at(seed).await };
                    let link = at(primary_of(login, &seed, name, &password).await?).await?;
                    if link.fact("role") == "replica" {
                        Err(Fault::Outage("a failover is under way".into()))
                    } else {
                        Ok(link)
                    }
                };
                match tokio::time::timeout(patience, attempt).await {
                    Ok(Ok(link)) => return Ok(link),
                    Ok(Err(fault)) => last = fault,
                    Err(_) => last = Fault::Outage("no answer came in time".into()),
                }
            }
            Err(last)
        };
        login.attempt(open).await
    }
}

/// A sentinel has no password, or the same login as its servers.
async fn primary_of(login: &Login, sentinel: &Target, name: &str, password: &SecretString) -> Result<Target, Fault> {
    let mut link = match Link::open(login, sentinel, 0, None).await {
        Ok(link) => link,
        Err(_) => Link::open(login, sentinel, 0, Some(password.clone())).await?,
    };
    let primary: Option<(String, u16)> = link.ask(cmd("SENTINEL").arg("get-master-addr-by-name").arg(name)).await?;
    primary
        .map(|(host, port)| Target::Tcp { host, port })
        .ok_or_else(|| Fault::Outage(format!("the sentinel knows no `{name}`")))
}

/// CRC-16/XMODEM of the key, or of what it has between braces.
fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        key[open + 1..].iter().position(|byte| *byte == b'}').map(|length| &key[open + 1..][..length])
    });
    let step = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { crc << 1 ^ 0x1021 };
    let bytes = tag.filter(|tag| !tag.is_empty()).unwrap_or(key).iter();
    bytes.fold(0, |crc, byte| (0..8).fold(crc ^ u16::from(*byte) << 8, step)) % 16384
}

#[cfg(test)]
mod tests {
    use super::slot;

    #[test]
    fn slots_are_those_of_the_specification() {
        assert_eq!([slot(b"123456789"), slot(b"a{123456789}{b}")], [0x31c3; 2]);
        assert_ne!(slot(b"{}{123456789}"), 0x31c3);
    }
}
