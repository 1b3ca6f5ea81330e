//! What a connection to a Kubernetes cluster has besides its URL and its namespaces.

use crate::{Connection, Invalid};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {}

impl Kubernetes {
    pub(crate) fn validate(&self, connection: &Connection) -> Result<(), Invalid> {
        match connection.is_kubernetes() && connection.scope.is_empty() {
            true => Err(Invalid::new("`scope` must list the namespaces that an agent may see")),
            false => Ok(()),
        }
    }
}
