//! A server at a URL, by Streamable HTTP.

mod exchange;
mod fetch;
mod oauth;

pub use exchange::Exchange;
pub use fetch::Fetcher;

use crate::Keeper;
use crate::inbox::Inbox;
use crate::template::Revealed;
use gaterook_config::mcp::Mcp;
use gaterook_config::{Connection, Invalid, Name, Server};
use gaterook_net::{Access, Login};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use std::sync::Arc;
use url::Url;

pub struct Site {
    name: Name,
    login: Arc<Login>,
    settings: Mcp,
    /// With no secret filled in.
    url: Url,
    keeper: Arc<dyn Keeper>,
    /// Its latest `WWW-Authenticate`.
    challenge: Mutex<Option<String>>,
    sign_in: oauth::SignIn,
}

impl Site {
    pub fn new(
        name: &Name,
        server: &Server,
        connection: &Connection,
        access: Access,
        keeper: Arc<dyn Keeper>,
    ) -> Result<Arc<Self>, Invalid> {
        let login = Login::new(server, connection, access)?
            .taking(&[])
            .map_err(|e| Invalid(format!("{e}; its own query goes in `mcp.query`")))?;
        let (url, settings) = (login.base_url()?, Mcp { tools: None, ..connection.mcp.clone() });
        if !login.user.is_empty() {
            return Err(Invalid::new("its URL takes no user; a `password` is sent as a bearer token"));
        }
        login.guard(&url, true).check_url(&url).map_err(Invalid)?;
        Ok(Arc::new(Self {
            name: name.clone(),
            login,
            settings,
            url,
            keeper,
            challenge: Mutex::default(),
            sign_in: Default::default(),
        }))
    }

    pub async fn exchange(self: &Arc<Self>, inbox: Arc<Inbox>) -> Result<Arc<Exchange>, String> {
        let revealed = Revealed::of(&self.settings.secrets, &*self.login.access.secrets)
            .await
            .map_err(|fault| fault.to_string())?;
        let (mut url, mut headers) = (self.url.clone(), HeaderMap::new());
        url.set_path(&revealed.fill(self.login.server.database.as_deref().unwrap_or_default()));
        url.set_query(self.settings.query.as_ref().map(|query| revealed.fill(query)).as_deref());
        for (name, value) in &self.settings.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(revealed.fill(value)).ok());
            let (name, value) = header.ok_or_else(|| format!("its header {name} holds what a header cannot"))?;
            headers.insert(name, value);
        }
        let client = self.login.http_client(&url, true).await.map_err(|fault| fault.to_string())?;
        Ok(Exchange::new(self.clone(), client, url, headers, inbox))
    }
}
