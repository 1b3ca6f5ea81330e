//! Idle sessions. The gateway bounds how many are in use; sqlx's own pool would add two round trips to each call.

use super::session::Session;
use super::settings::Settings;
use gaterook_core::Fault;
use parking_lot::Mutex;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

/// Shorter than firewalls and load balancers let a silent flow live.
const MAX_IDLE: Duration = Duration::from_secs(45);

pub struct Pool {
    settings: Settings,
    /// Oldest first.
    idle: Mutex<Vec<(Session, Instant)>>,
    reaper: Once,
}

/// A session in use. However the call ends, dropping this stops its query and leaves nothing for the next call.
pub struct Lease {
    session: Option<Session>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, idle: Mutex::default(), reaper: Once::new() })
    }

    pub async fn lease(self: &Arc<Self>) -> Result<Lease, Fault> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|(session, _)| !session.is_closed());
        match idle {
            Some((session, _)) => Ok(Lease { session: Some(session), pool: self.clone() }),
            None => Box::pin(self.fresh()).await,
        }
    }

    pub async fn fresh(self: &Arc<Self>) -> Result<Lease, Fault> {
        self.reaper.call_once(|| drop(tokio::spawn(reap(Arc::downgrade(self)))));
        Ok(Lease { session: Some(Session::open(&self.settings).await?), pool: self.clone() })
    }

    /// Runs a query of our own with its one parameter, and returns its one column.
    pub async fn catalogue(self: &Arc<Self>, query: &str, parameter: &str) -> Result<Vec<String>, Fault> {
        // Compiling these queries would take far longer than running them.
        let batch = format!(
            "BEGIN READ ONLY; SET LOCAL jit = off; {}\n; ROLLBACK",
            query.replace("$1", &super::literal(parameter))
        );
        Ok(self.lease().await?.query(&batch).await?.concat())
    }

    fn put_back(&self, session: Session) {
        self.idle.lock().push((session, Instant::now()));
    }

    async fn salvage(&self, mut session: Session) {
        if session.is_busy() {
            if let Err(cause) = session.cancel(&self.settings).await {
                tracing::warn!(
                    "cannot cancel a query at {}, which runs until its timeout: {cause}",
                    self.settings.target
                );
            }
        } else if session.reset().await.is_ok() {
            self.put_back(session);
        }
    }
}

async fn reap(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(MAX_IDLE / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        let stale: Vec<_> = pool.idle.lock().extract_if(.., |(_, since)| since.elapsed() > MAX_IDLE).collect();
        for (session, _) in stale {
            session.close().await;
        }
    }
}

impl Lease {
    /// Gives up a session whose answer is not wanted, and carries its columns over to another.
    pub async fn replace(mut self) -> Result<Self, Fault> {
        let (pool, columns) = (self.pool.clone(), self.take_columns());
        drop(self);
        let mut lease = pool.lease().await?;
        lease.put_columns(columns);
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut session) = self.session.take() else { return };
        session.discreet = false;
        if session.is_clean() {
            self.pool.put_back(session);
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let pool = self.pool.clone();
            runtime
                .spawn(async move { tokio::time::timeout(pool.settings.connect_timeout, pool.salvage(session)).await });
        }
    }
}

impl Deref for Lease {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("a lease has its session until it is dropped")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("a lease has its session until it is dropped")
    }
}
