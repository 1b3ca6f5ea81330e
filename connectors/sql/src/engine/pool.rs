//! Idle sessions. The gateway bounds how many are in use; a driver's own pool would add round trips to each call.

use super::{Engine, Question, Session, unexpected};
use crate::statement::Dialect;
use futures_util::future::BoxFuture;
use gaterook_core::Fault;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

/// Shorter than firewalls and load balancers let a silent flow live.
const MAX_IDLE: Duration = Duration::from_secs(45);
const RECOVERY_WAIT: Duration = Duration::from_secs(10);

/// Oldest first.
type Idle = Mutex<Vec<(Box<dyn Session>, Instant)>>;

pub struct Pool {
    engine: Box<dyn Engine>,
    idle: Arc<Idle>,
    reaper: Once,
}

/// A session in use. However the call ends, dropping this stops its query and leaves nothing for the next call.
pub struct Lease {
    session: Option<Box<dyn Session>>,
    idle: Arc<Idle>,
}

impl Pool {
    pub(crate) fn new(engine: impl Engine + 'static) -> Self {
        Self { engine: Box::new(engine), idle: Arc::default(), reaper: Once::new() }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.engine.dialect()
    }

    pub(crate) async fn fresh(&self) -> Result<Lease, Fault> {
        self.reaper.call_once(|| drop(tokio::spawn(reap(Arc::downgrade(&self.idle)))));
        Ok(Lease { session: Some(self.engine.open().await?), idle: self.idle.clone() })
    }

    /// Does work that is safe to do twice. An idle session may have died unseen, as in a failover.
    pub(crate) async fn with<A: Sync, T>(
        &self,
        given: A,
        work: for<'a> fn(&'a mut dyn Session, &'a A) -> BoxFuture<'a, Result<T, Fault>>,
    ) -> Result<(T, Lease), Fault> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|(session, _)| session.is_clean());
        if let Some((session, _)) = idle {
            let mut lease = Lease { session: Some(session), idle: self.idle.clone() };
            match work(&mut *lease, &given).await {
                Err(Fault::Outage(_)) => self.idle.lock().clear(),
                done => return Ok((done?, lease)),
            }
        }
        let mut lease = self.fresh().await?;
        Ok((work(&mut *lease, &given).await?, lease))
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, question: Question<'_>) -> Result<Vec<T>, Fault> {
        let asked = match question {
            Question::Relations(names)
            | Question::Routines(names)
            | Question::Suspects(names)
            | Question::Layouts(names)
            | Question::References(names) => Some(names.len()),
            Question::Tables(_) | Question::Describe(_) => None,
        };
        let (answers, _) = self.with(question, |session, question| session.ask(question)).await?;
        if asked.is_some_and(|asked| asked != answers.len()) {
            return Err(unexpected("it is not one for each name"));
        }
        answers.into_iter().map(|answer| serde_json::from_value(answer).map_err(unexpected)).collect()
    }
}

async fn reap(idle: Weak<Idle>) {
    loop {
        tokio::time::sleep(MAX_IDLE / 4).await;
        let Some(idle) = idle.upgrade() else { return };
        let stale: Vec<_> = idle.lock().extract_if(.., |(_, since)| since.elapsed() > MAX_IDLE).collect();
        for (session, _) in stale {
            let _ = tokio::time::timeout(RECOVERY_WAIT, session.close()).await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut session) = self.session.take() else { return };
        if session.is_clean() {
            self.idle.lock().push((session, Instant::now()));
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let idle = self.idle.clone();
            runtime.spawn(tokio::time::timeout(RECOVERY_WAIT, async move {
                if session.recover().await {
                    idle.lock().push((session, Instant::now()));
                } else {
                    session.close().await;
                }
            }));
        }
    }
}

impl Deref for Lease {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        self.session.as_deref().expect("a lease has its session until it is dropped")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.session.as_deref_mut().expect("a lease has its session until it is dropped")
    }
}
