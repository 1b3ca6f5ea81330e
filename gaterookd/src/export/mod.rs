//! Lets others watch: the audit goes to an OTLP collector, and Prometheus reads metrics. A call waits for neither.

mod collector;
mod metrics;
mod otlp;
mod sender;
mod status;

pub use status::Status;

use crate::daemon::Unlocked;
use crate::setup::Document;
use std::sync::Arc;

pub async fn keep_exporting(daemon: &Unlocked) {
    tokio::join!(
        // The revision also rises when a secret does, or the login to the store that holds one.
        follow(daemon, |it| it.revision, |it| sender::keep_sending(daemon, it), |it| sender::drain(daemon, it)),
        follow(
            daemon,
            |it| it.config.metrics.clone(),
            |it| metrics::keep_serving(daemon, it.config.metrics.clone()),
            |_| async {}
        )
    );
}

/// Starts `work` afresh whenever what it depends on changes in the set-up, once `finish` has had the earlier one.
async fn follow<K: PartialEq, F: Future<Output = ()>, G: Future<Output = ()>>(
    daemon: &Unlocked,
    depends_on: impl Fn(&Document) -> K,
    work: impl Fn(Arc<Document>) -> F,
    finish: impl Fn(Arc<Document>) -> G,
) {
    let mut changes = daemon.gateway.watch_catalog();
    loop {
        let document = daemon.setup.document();
        let before = depends_on(&document);
        let changed =
            async { while changes.changed().await.is_ok() && depends_on(&daemon.setup.document()) == before {} };
        let working = async {
            work(document.clone()).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = changed => {}
            () = working => {}
        }
        finish(document).await;
    }
}
