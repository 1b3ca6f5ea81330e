//! What a connection to another MCP server learns while it runs, kept in the set-up.

use super::resolver::Resolver;
use super::{Commitment, Document, Setup, Supplies};
use async_trait::async_trait;
use gaterook_api::{Failure, FailureKind, Published};
use gaterook_config::Name;
use gaterook_core::Fault;
use gaterook_mcp::{Host, Keeper};
use gaterook_net::Access;
use secrecy::SecretString;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

struct Kept {
    supplies: Arc<Supplies>,
    name: Name,
    version: u64,
}

impl Supplies {
    pub(super) fn setup(&self) -> Option<Arc<Setup>> {
        self.setup.get().and_then(Weak::upgrade)
    }

    pub fn host_for(self: &Arc<Self>, name: &Name, version: u64) -> Host {
        let keeper = Arc::new(Kept { supplies: self.clone(), name: name.clone(), version });
        Host {
            keeper,
            directories: self.home.servers(),
            closed: vec![self.home.path().into(), self.home.sockets().into()],
        }
    }
}

impl Kept {
    /// An edit that a connector which has been replaced cannot make.
    async fn edit(&self, edit: impl FnOnce(&mut Document) -> Result<(), Failure>) -> Result<(), Fault> {
        let if_current = |document: &mut Document| match document.versions.get(&self.name) == Some(&self.version) {
            true => edit(document),
            false => Err(FailureKind::Conflict.because("the connection was changed meanwhile")),
        };
        let edited = self.supplies.setup().ok_or(Fault::Halted)?.edit(Commitment::Regardless, if_current).await;
        edited.map(drop).map_err(|failure| Fault::Outage(failure.message))
    }
}

#[async_trait]
impl Keeper for Kept {
    async fn withhold(&self, tools: BTreeSet<Name>) {
        let tools = Some(tools).filter(|tools| !tools.is_empty());
        if self
            .supplies
            .setup()
            .is_some_and(|setup| setup.document().overlay.unreviewed.get(&self.name) != tools.as_ref())
        {
            let set = |document: &mut Document| {
                document.overlay.unreviewed.remove(&self.name);
                document.overlay.unreviewed.extend(tools.map(|tools| (self.name.clone(), tools)));
                Ok(())
            };
            // The connector refuses them by itself as well.
            let _ = self.edit(set).await;
        }
    }

    fn sign_in(&self) -> Option<SecretString> {
        let document = self.supplies.setup()?.document();
        let tokens =
            document.sign_ins.get(&self.name).filter(|_| document.versions.get(&self.name) == Some(&self.version))?;
        tokens.open(&self.name, &self.supplies.keys).ok().map(|opened| opened.value)
    }

    async fn keep_sign_in(&self, grant: SecretString) -> Result<(), Fault> {
        self.edit(|document| {
            document.sign_ins.entry(self.name.clone()).or_default().set(
                &self.name,
                grant,
                document.generation,
                &self.supplies.keys,
            );
            Ok(())
        })
        .await
    }
}

impl Setup {
    pub async fn search_registry(&self, registry: &str, text: &str) -> Result<Vec<Published>, Failure> {
        let secrets = Arc::new(Resolver::new([], &self.document(), &self.supplies));
        Ok(gaterook_mcp::registry::search(
            registry,
            text,
            Access { secrets, tunnel: None, own_port: self.supplies.own_port },
        )
        .await?)
    }
}
