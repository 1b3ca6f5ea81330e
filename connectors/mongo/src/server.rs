//! The driver's client, made at the first call and again after a refused login.

use crate::refusal::rejected;
use bson::{Document, doc};
use gaterook_config::{Invalid, Product};
use gaterook_core::{Budget, Fault};
use gaterook_net::{Login, Socks, TlsMode};
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{ClientOptions, ConnectionString, Credential, SelectionCriteria, Socks5Proxy, Tls, TlsOptions};
use mongodb::{Client, Database};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

/// The driver reads these itself.
const ROUTING: [&str; 6] =
    ["directconnection", "loadbalanced", "maxstalenessseconds", "readpreference", "readpreferencetags", "replicaset"];
const MECHANISMS: [&str; 4] = ["SCRAM-SHA-256", "SCRAM-SHA-1", "MONGODB-X509", "PLAIN"];

pub struct Server {
    pub login: Arc<Login>,
    /// With no login and no TLS settings in it.
    address: ConnectionString,
    session: Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    pub client: Client,
    pub hello: Document,
    /// Changes and their previews always go to the primary.
    pub reads_from: Option<SelectionCriteria>,
    _certificates: Vec<File>,
    _proxy: Option<Socks>,
}

impl Server {
    pub fn new(login: Login) -> Result<Self, Invalid> {
        let login = login.taking(&[&ROUTING[..], &["authmechanism", "authsource"]].concat())?;
        if login.tls.mode == TlsMode::VerifyCa {
            return Err(Invalid::new("with a CA, MongoDB's driver also checks the name; use sslmode=verify-full"));
        } else if login.option("authmechanism").is_some_and(|name| !MECHANISMS.contains(&name)) {
            return Err(Invalid(format!("authMechanism must be one of {}", MECHANISMS.join(", "))));
        }
        let mut bare = login.server.clone();
        (bare.user, bare.database) = (None, None);
        bare.options.retain(|key, _| ROUTING.contains(&key.as_str()));
        let text = gaterook_config::Address::Server(bare).to_string().replacen('?', "/?", 1);
        let address = text.parse().map_err(|error: Error| Invalid(words(&error)))?;
        Ok(Self { login, address, session: Mutex::default() })
    }

    pub async fn session(&self) -> Result<Arc<Session>, Fault> {
        let known = self.session.lock().clone();
        match known {
            Some(session) => Ok(session),
            None => self.fresh().await.inspect(|session| *self.session.lock() = Some(session.clone())),
        }
    }

    pub async fn database(&self, name: &str) -> Result<Database, Fault> {
        Ok(self.session().await?.client.database(name))
    }

    pub async fn fresh(&self) -> Result<Arc<Session>, Fault> {
        self.login.attempt(|password| self.open(password)).await.map(Arc::new)
    }

    async fn open(&self, password: SecretString) -> Result<Session, Fault> {
        let (login, outage) = (&self.login, |error: Error| Fault::Outage(words(&error)));
        let mut options = ClientOptions::parse(self.address.clone()).await.map_err(outage)?;
        let reads_from = options.selection_criteria.take();
        (options.app_name, options.retry_writes) = (Some("gaterook".into()), Some(false));
        // A little less than the whole, so that the driver can say what went wrong.
        (options.connect_timeout, options.server_selection_timeout) =
            (Some(login.connect_timeout), Some(login.connect_timeout * 4 / 5));
        // An SRV record's TXT may name the source.
        let from_dns = options.credential.take().and_then(|credential| credential.source);
        let mechanism = login.option("authmechanism");
        if !login.user.is_empty() || mechanism.is_some() {
            let mut credential = Credential::default();
            credential.mechanism = mechanism.map(str::parse).transpose().map_err(outage)?;
            credential.username = Some(login.user.clone()).filter(|user| !user.is_empty());
            credential.password = Some(password.expose_secret().to_owned()).filter(|password| !password.is_empty());
            let usual = match (mechanism, login.server.product) {
                (Some("MONGODB-X509" | "PLAIN"), _) => Some("$external".into()),
                (_, Product::MongoSrv) => from_dns.or(Some("admin".into())),
                _ => login.server.database.clone(),
            };
            credential.source = login.option("authsource").map(Into::into).or(usual);
            options.credential = Some(credential);
        }
        let (mut tls, mut certificates) = (TlsOptions::default(), Vec::new());
        // The driver takes only paths. These files have no name.
        let mut path_to = |pem: &[&str]| {
            let mut file = tempfile::tempfile()?;
            pem.iter().try_for_each(|pem| writeln!(file, "{pem}")).and_then(|()| file.rewind())?;
            let path = format!("/dev/fd/{}", file.as_raw_fd());
            certificates.push(file);
            Ok(path.into())
        };
        let unwritable =
            |cause: std::io::Error| Fault::Outage(format!("cannot hand the driver a certificate: {cause}"));
        tls.ca_file_path = login.ca.as_deref().map(|ca| path_to(&[ca])).transpose().map_err(unwritable)?;
        let identity = login.client_cert.as_deref().zip(login.client_key().await?);
        tls.cert_key_file_path =
            identity.map(|(pem, key)| path_to(&[pem, key.expose_secret()])).transpose().map_err(unwritable)?;
        tls.allow_invalid_certificates = Some(login.tls.mode == TlsMode::Require);
        options.tls = Some(if login.tls.mode == TlsMode::Disable { Tls::Disabled } else { Tls::Enabled(tls) });

        let mut proxy = None;
        if let Some(tunnel) = &login.access.tunnel {
            // So that a fault of the bastion's is told in its own words.
            let is_alone = login.server.product == Product::Mongo && login.server.peers.is_empty();
            if is_alone {
                tunnel.open(&login.target).await.map_err(|cause| Fault::Outage(cause.to_string()))?;
            }
            let socks =
                proxy.insert(Socks::start(tunnel.clone()).await.map_err(|cause| Fault::Outage(cause.to_string()))?);
            let pass = Some((socks.password.clone(), socks.password.clone()));
            options.socks5_proxy =
                Some(Socks5Proxy::builder().host("127.0.0.1").port(socks.port).authentication(pass).build());
            // The names that members give for each other may mean nothing to the bastion.
            if is_alone && options.repl_set_name.is_none() && options.load_balanced.is_none() {
                options.direct_connection.get_or_insert(true);
            }
        }
        let client = Client::with_options(options).map_err(outage)?;
        let admin = client.database("admin");
        let mut hello = admin.run_command(doc! {"hello": 1});
        if let Some(criteria) = reads_from.clone() {
            hello = hello.selection_criteria(criteria);
        }
        Ok(Session {
            hello: hello.await.map_err(outage)?,
            client,
            reads_from,
            _certificates: certificates,
            _proxy: proxy,
        })
    }

    /// `is_discreet` withholds the server's words, which can quote a masked value.
    pub fn fault(&self, error: &Error, is_discreet: bool) -> Fault {
        const OUT_OF_TIME: i32 = 50;
        match &*error.kind {
            ErrorKind::Command(refusal) if refusal.code == OUT_OF_TIME => Fault::Deadline,
            ErrorKind::Command(refusal) => rejected(refusal.code, &refusal.code_name, &refusal.message, is_discreet),
            ErrorKind::InvalidArgument { .. } | ErrorKind::Bson(_) | ErrorKind::BsonSerialization(_) => {
                Fault::Invalid(words(error))
            }
            kind => {
                if matches!(kind, ErrorKind::Authentication { .. }) {
                    self.session.lock().take();
                }
                Fault::Outage(words(error))
            }
        }
    }

    pub async fn ask(&self, database: &str, command: Document) -> Result<Document, Fault> {
        self.database(database).await?.run_command(command).await.map_err(|error| self.fault(&error, false))
    }
}

/// Marks a command as this call's, and gives the server the deadline too.
pub fn stamped(mut command: Document, budget: &Budget) -> Document {
    command.extend(
        doc! {"comment": format!("gaterook {}", budget.id), "maxTimeMS": budget.remaining().as_millis().max(1) as i64},
    );
    command
}

/// Without the driver's dump of its whole topology.
fn words(error: &Error) -> String {
    let text = error.kind.to_string();
    let cause = text.split_once("Error: Kind: ").and_then(|(_, cause)| cause.split(", labels:").next());
    cause.or(text.split(" Topology:").next()).unwrap_or_default().into()
}
