//! Sends the audit in order, at least once. It never moves past a record that the collector has not taken.

use super::collector::{Collector, Setback};
use super::otlp::{Batch, Envelope};
use super::status::Progress;
use crate::audit::Outbox;
use crate::daemon::Unlocked;
use crate::setup::Document;
use crate::{blocking, failed, store};
use gaterook_api::{Failure, FailureKind};
use std::sync::Arc;
use std::time::Duration;

/// It looks for records rather than being told of each, so a call has nobody to wake.
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// How long a collector that is being left can hold up the next one.
const LONGEST_DRAIN: Duration = Duration::from_secs(10);
/// Half of what nginx takes by default.
const REQUEST_BYTES: usize = 512 << 10;

struct Sender<'a> {
    daemon: &'a Unlocked,
    outbox: Arc<Outbox>,
    envelope: Envelope,
    collector: Collector,
    through: u64,
    /// What is left of the batch in hand.
    batch: Option<Batch>,
    /// Shrinks when the collector says that a request is too large.
    request_bytes: usize,
}

pub async fn keep_sending(daemon: &Unlocked, document: Arc<Document>) {
    *daemon.export.export.lock() = None;
    let mut rest = INTERVAL;
    let mut sender = loop {
        match Sender::start(daemon, &document).await {
            Ok(Some(sender)) => break sender,
            Ok(None) => return,
            Err(failure) => back_off(daemon, failure.into(), &mut rest).await,
        }
    };
    loop {
        match sender.step().await {
            Ok(is_caught_up) => {
                rest = INTERVAL;
                if report(daemon, |progress| progress.problem.take()).is_some() {
                    tracing::info!("the audit's export works again");
                }
                if is_caught_up {
                    report(daemon, |progress| progress.waiting_since = None);
                    tokio::time::sleep(INTERVAL).await;
                }
            }
            Err(setback) => back_off(daemon, setback, &mut rest).await,
        }
    }
}

/// If `earlier`'s collector is being left, it gets what is still due, and with that the record of its being left.
pub async fn drain(daemon: &Unlocked, earlier: Arc<Document>) {
    let destination = |document: &Document| document.config.export().map(|it| (it.url.clone(), it.headers.clone()));
    if destination(&earlier) == destination(&daemon.setup.document()) {
        return;
    }
    let send = async {
        if let Some(mut sender) = Sender::start(daemon, &earlier).await? {
            while !sender.step().await? {}
        }
        Ok::<_, Setback>(())
    };
    // The reason is left out: it may quote a credential that is no longer there to be masked.
    if !matches!(tokio::time::timeout(LONGEST_DRAIN, send).await, Ok(Ok(()))) {
        tracing::warn!("the former collector did not take the audit's last records, and is not tried again");
    }
}

fn report<T>(daemon: &Unlocked, change: impl FnOnce(&mut Progress) -> T) -> T {
    change(daemon.export.export.lock().get_or_insert_default())
}

async fn back_off(daemon: &Unlocked, Setback { why, retry_after, .. }: Setback, rest: &mut Duration) {
    // A collector may quote the credential that it refused. Masking comes first, as a cut one would not be known.
    let why = gaterook_api::show::one_line(&daemon.gateway.catalog().masker.text(&why), 400);
    // Said when it starts or changes, and then once for each of the longest rests.
    if report(daemon, |progress| progress.problem.replace(why.clone())).as_ref() != Some(&why) || *rest == LONGEST_REST
    {
        tracing::warn!("the audit's export is failing, and will try again: {why}");
    }
    // Jitter keeps a team's machines from all coming back at once.
    let [jitter] = gaterook_core::random();
    tokio::time::sleep(rest.mul_f32(0.5 + f32::from(jitter) / 510.0).max(retry_after)).await;
    *rest = LONGEST_REST.min(*rest * 2);
}

impl<'a> Sender<'a> {
    async fn start(daemon: &'a Unlocked, document: &Document) -> Result<Option<Self>, Failure> {
        let Some((export, outbox)) = document.config.export().zip(daemon.audit.outbox(document)?.map(Arc::new)) else {
            return Ok(None);
        };
        let reader = outbox.clone();
        let through = blocking(move || Ok(reader.position(&store::reader(reader.home())?)?)).await?;
        report(daemon, |progress| progress.through = through);
        let collector = Collector::new(export, daemon.setup.collector_login(export, document)?)?;
        tracing::info!("exporting the audit to {}, from record {}", export.url, through + 1);
        let envelope = Envelope::new(&outbox);
        Ok(Some(Self { daemon, outbox, envelope, collector, through, batch: None, request_bytes: REQUEST_BYTES }))
    }

    /// Delivers a batch, and says whether that was all that there was.
    async fn step(&mut self) -> Result<bool, Setback> {
        if self.batch.is_none() {
            self.batch = self.next_batch().await?;
        }
        let Some(batch) = &mut self.batch else { return Ok(true) };
        report(self.daemon, |progress| progress.waiting_since = batch.since);
        while !batch.logs.is_empty() {
            let (count, request) = self.envelope.wrap(&batch.logs, self.request_bytes);
            let bytes = request.len();
            match self.collector.post(request).await {
                Ok(()) => drop(batch.logs.drain(..count)),
                Err(Setback { is_too_large: true, .. }) if count > 1 => self.request_bytes = bytes / 2,
                Err(setback) => return Err(setback),
            }
        }

        let (outbox, &mut Batch { last, is_damaged, is_last, .. }) = (self.outbox.clone(), batch);
        blocking(move || outbox.save_position(last).map_err(failed("save how far it has got"))).await?;
        (self.through, self.batch) = (last.seq, None);
        report(self.daemon, |progress| progress.through = last.seq);
        if is_damaged {
            self.daemon.verify().await?;
        }
        Ok(is_last)
    }

    async fn next_batch(&self) -> Result<Option<Batch>, Failure> {
        let (outbox, after, tip) = (self.outbox.clone(), self.through, self.daemon.audit.durable_tip().await?);
        if tip.seq == after {
            return Ok(None);
        }
        let batch =
            blocking(move || Ok(Batch::new(after, outbox.read(after, tip.seq)?, tip, &outbox.head(tip)))).await?;
        let missing = || format!("the records after {after} are missing from the store; see `gaterook audit verify`");
        batch.map(Some).ok_or_else(|| FailureKind::Failed.because(missing()))
    }
}
