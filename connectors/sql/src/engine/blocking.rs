//! A connection whose driver blocks.

use gaterook_core::Fault;

/// Empty while its connection is at work, and for good if that work was not awaited.
pub struct Blocking<C: Send + 'static>(Option<C>);

impl<C: Send + 'static> Blocking<C> {
    pub async fn open(open: impl FnOnce() -> Result<C, Fault> + Send + 'static) -> Result<Self, Fault> {
        off_thread(move || open().map(|connection| Self(Some(connection)))).await?
    }

    pub fn is_ready(&self) -> bool {
        self.0.is_some()
    }

    pub async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut C) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let mut connection = self.0.take().ok_or_else(|| Fault::Outage("the session has ended".into()))?;
        let result;
        (result, *self) = off_thread(move || (work(&mut connection), Self(Some(connection)))).await?;
        result
    }
}

/// Closing can block too.
impl<C: Send + 'static> Drop for Blocking<C> {
    fn drop(&mut self) {
        if let (Some(connection), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(|| drop(connection));
        }
    }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Fault::Outage("the driver failed".into()))
}
