//! Before 2026-07-28, an HTTP client cancels a call with a notification. With no sessions, rmcp drops those.

use gaterook_core::ClientId;
use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct InFlight(Mutex<Vec<Arc<Call>>>);

struct Call {
    client: ClientId,
    id: RequestId,
    cancel: CancellationToken,
}

/// The call can be cancelled until this is dropped.
pub struct Entry<'a>(&'a InFlight, Arc<Call>);

impl InFlight {
    pub fn enter(&self, client: ClientId, id: RequestId, cancel: CancellationToken) -> Entry<'_> {
        let call = Arc::new(Call { client, id, cancel });
        self.0.lock().push(call.clone());
        Entry(self, call)
    }

    /// Acts on the message, if it is a cancellation.
    pub fn notice(&self, client: ClientId, message: &[u8]) -> Option<()> {
        let message = serde_json::from_slice::<Value>(message)
            .ok()
            .filter(|message| message["method"] == "notifications/cancelled")?;
        let (id, calls) = (RequestId::deserialize(&message["params"]["requestId"]).ok()?, self.0.lock());
        let mut meant = calls.iter().filter(|call| call.client == client && call.id == id);
        // Two windows of one app can use the same id, and nothing says which of them this is from.
        meant.next().filter(|_| meant.next().is_none()).map(|call| call.cancel.cancel())
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|call| !Arc::ptr_eq(call, &self.1));
    }
}
