//! What a connection speaks, where its URL does not say.

use crate::{Address, Connection, Invalid, Product, words};

words! {
    Kind {
        Mcp = "mcp",
        Loki = "loki",
        OpenSearch = "opensearch",
        Elasticsearch = "elasticsearch",
        CloudWatch = "cloudwatch",
        GcpLogging = "gcp-logging",
        Kubernetes = "kubernetes",
    }
}

impl Connection {
    /// As an agent is told it.
    pub fn kind_name(&self) -> &'static str {
        self.kind.or(self.is_mcp().then_some(Kind::Mcp)).map_or(self.url.scheme(), Kind::as_str)
    }

    pub fn is_mcp(&self) -> bool {
        self.kind == Some(Kind::Mcp) || !self.command.is_empty()
    }

    pub fn is_kubernetes(&self) -> bool {
        self.kind == Some(Kind::Kubernetes)
    }

    pub fn is_logs(&self) -> bool {
        matches!(self.url, Address::Files(_)) || self.kind.is_some() && !self.is_mcp() && !self.is_kubernetes()
    }

    /// Each kind has settings that no other takes.
    pub(crate) fn validate_kind(&self) -> Result<(), Invalid> {
        let is_http = self.url.product().is_some_and(Product::is_http);
        Err(Invalid::new(if self.is_mcp() && (self.http.is_some() || !self.url.is_command() && !is_http) {
            "an MCP server is a `command` or an https:// or http:// URL, and takes no `http`"
        } else if self.kind.is_some_and(|kind| kind != Kind::Mcp) && (self.http.is_some() || !is_http) {
            "this `kind` goes with an https:// or http:// URL, and takes no `http`"
        } else if !self.is_mcp() && self.mcp != Default::default() {
            "only a `command`, or a URL with kind = \"mcp\", takes `mcp`"
        } else if !self.is_logs() && self.logs != Default::default() {
            "only logs take `logs`"
        } else if !self.is_kubernetes() && self.kubernetes != Default::default() {
            "only kind = \"kubernetes\" takes `kubernetes`"
        } else if !self.is_logs() && !self.is_kubernetes() && !self.scope.is_empty() {
            "only logs and Kubernetes take `scope`; a database has `allow` and `deny`"
        } else {
            self.mcp.validate(self.url.is_command()).map_err(|e| e.at("mcp"))?;
            return self.kubernetes.validate(self).map_err(|e| e.at("kubernetes"));
        }))
    }
}
