//! Takes a connection from a kubeconfig's context. The daemon is sent the parts, and never reads the file.

use crate::terminal;
use data_encoding::BASE64;
use gaterook_api::{Failure, FailureKind, show};
use gaterook_config::kubernetes::{Exec, documents};
use gaterook_config::{Address, Connection, Invalid, Kind, Password, read_text};
use serde_json::Value;
use std::path::{Path, PathBuf};

const SCHEME: &str = "kubernetes:";
/// Ignoring one would reach another server, or log in as someone else.
const UNFOLLOWED: [&str; 9] = [
    "proxy-url",
    "tls-server-name",
    "auth-provider",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// All that a context says.
pub struct Imported {
    pub url: Address,
    namespace: String,
    ca: Option<String>,
    token: Option<Password>,
    client_cert: Option<String>,
    client_key: Option<Password>,
    exec: Option<Exec>,
}

/// Each with its directory. The first to define a thing decides it.
struct Files(Vec<(PathBuf, Value)>);

/// A context, a cluster or a user.
#[derive(Clone, Copy)]
struct Entry<'a> {
    /// Where its relative paths start.
    directory: &'a Path,
    value: &'a Value,
}

fn invalid(why: impl std::fmt::Display) -> Failure {
    FailureKind::Invalid.because(format!("the kubeconfig: {why}"))
}

impl Files {
    fn read(given: Option<&Path>) -> Result<Self, Failure> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let paths = match (given, listed) {
            (Some(path), _) => vec![path.into()],
            (_, Some(list)) => std::env::split_paths(&list).filter(|path| path.exists()).collect(),
            _ => vec![std::env::home_dir().unwrap_or_default().join(".kube/config")],
        };
        if paths.is_empty() {
            return Err(FailureKind::NotFound.because("none of the files in KUBECONFIG exists"));
        }
        let read = |path: &PathBuf| -> Result<_, Invalid> {
            let whole = std::path::absolute(path).map_err(|cause| Invalid(cause.to_string()))?;
            let first = documents(&read_text(std::fs::File::open(path))?)?.into_iter().next();
            Ok((whole.with_file_name(""), first.unwrap_or_default()))
        };
        Ok(Self(paths.iter().map(|path| read(path).map_err(|e| e.at(path.display()))).collect::<Result<_, _>>()?))
    }

    fn entry(&self, what: &str, name: &str) -> Result<Entry<'_>, Failure> {
        let all = self.0.iter().flat_map(|(directory, file)| {
            let listed = file[format!("{what}s")].as_array().into_iter().flatten();
            listed.map(move |it| (show::plain(&it["name"]), Entry { directory, value: &it[what] }))
        });
        let (_, entry) = all.clone().find(|(other, _)| other == name).ok_or_else(|| {
            let known = show::one_line(&show::list(all.map(|(name, _)| name)), 1000);
            FailureKind::NotFound
                .because(format!("the kubeconfig has no {what} `{}`; it has {known}", show::one_line(name, 200)))
        })?;
        match UNFOLLOWED.iter().find(|key| !entry.value[**key].is_null() && entry.value[**key] != "") {
            Some(key) => Err(invalid(format_args!("its {what} has {key}, which Gaterook does not follow"))),
            None => Ok(entry),
        }
    }
}

impl Entry<'_> {
    fn text(&self, key: &str) -> Option<String> {
        Some(&self.value[key]).filter(|value| !value.is_null()).map(show::plain).filter(|text| !text.is_empty())
    }

    /// Given in Base64, or else as a file.
    fn pem(&self, key: &str) -> Result<Option<String>, Failure> {
        if let Some(data) = self.text(&format!("{key}-data")) {
            let bytes = BASE64.decode(String::from_iter(data.split_whitespace()).as_bytes()).ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            return text.map(Some).ok_or_else(|| invalid(format_args!("{key}-data is not PEM in Base64")));
        }
        let read = |file| read_text(std::fs::File::open(self.directory.join(file))).map_err(|e| invalid(e.at(key)));
        self.text(key).map(read).transpose()
    }

    /// The daemon has neither this shell's PATH nor its directory, and a plugin often calls other programs.
    fn exec(&self, cluster: Entry) -> Result<Exec, Failure> {
        if self.value["interactiveMode"] == "Always" {
            return Err(invalid("its credential plugin needs a terminal, and the daemon has none"));
        }
        let list = |key: &str| self.value[key].as_array().into_iter().flatten();
        let path = std::env::var("PATH").ok();
        let given = list("env").map(|it| (show::plain(&it["name"]), show::plain(&it["value"])));
        let variables = path.clone().map(|path| ("PATH".into(), path)).into_iter().chain(given).collect();
        let name = self.text("command").unwrap_or_default();
        let program = which::which_in(&name, path, self.directory).map_err(|_| {
            let hint = self.text("installHint").map(|hint| format!(": {hint}")).unwrap_or_default();
            FailureKind::NotFound.because(show::one_line(&format!("there is no credential plugin `{name}`{hint}"), 600))
        })?;
        let mut extensions = cluster.value["extensions"].as_array().into_iter().flatten();
        let cluster_info = self.value["provideClusterInfo"] == true;
        let config = extensions.find(|it| cluster_info && it["name"] == "client.authentication.k8s.io/exec");
        Ok(Exec {
            command: [program.display().to_string()].into_iter().chain(list("args").map(show::plain)).collect(),
            api_version: self
                .text("apiVersion")
                .unwrap_or_default()
                .parse()
                .map_err(|e: Invalid| invalid(e.at("exec.apiVersion")))?,
            cluster_info,
            cluster_config: config.map(|it| it["extension"].to_string()),
            variables,
        })
    }
}

impl Imported {
    /// None for any other URL than `kubernetes:CONTEXT`.
    pub fn read(url: &str, kubeconfig: Option<&Path>) -> Result<Option<Self>, Failure> {
        let Some(name) = url.strip_prefix(SCHEME) else {
            let misplaced = || FailureKind::Usage.because("--kubeconfig goes with the URL kubernetes:CONTEXT");
            return kubeconfig.map_or(Ok(None), |_| Err(misplaced()));
        };
        let files = Files::read(kubeconfig)?;
        let mut names =
            [name].into_iter().chain(files.0.iter().filter_map(|(_, file)| file["current-context"].as_str()));
        let name = names
            .find(|name| !name.is_empty())
            .ok_or_else(|| invalid("it has no current-context; name one, as in kubernetes:prod"))?;
        let context = files.entry("context", name)?;
        let cluster = files.entry("cluster", &context.text("cluster").unwrap_or_default())?;
        let user = context.text("user").map(|name| files.entry("user", &name)).transpose()?;
        let user = user.unwrap_or(Entry { value: &Value::Null, ..context });

        let server = cluster.text("server").ok_or_else(|| invalid("its cluster has no server"))?;
        let server = if server.contains("://") { server } else { format!("https://{server}") };
        let is_unverified = cluster.value["insecure-skip-tls-verify"] == true && server.starts_with("https:");
        if is_unverified {
            terminal::remark(
                "warning: the kubeconfig has insecure-skip-tls-verify, so anyone on the way can pose as the cluster",
            );
        }
        let url = if is_unverified { format!("{server}?sslmode=require") } else { server };
        let token = match user.text("tokenFile") {
            // Such a file is rewritten as its token expires.
            Some(file) => Some(format!("file:{}", user.directory.join(file).display()).parse()?),
            None => user.text("token").map(|token| Password::Given(token.into())),
        };
        let client_key = user.pem("client-key")?.map(|key| Password::Given(key.into()));
        // As in kubectl, a credential that is given comes before a plugin.
        let exec = Some(Entry { value: &user.value["exec"], ..user })
            .filter(|it| !it.value.is_null() && token.is_none() && client_key.is_none());
        Ok(Some(Self {
            url: url.parse().map_err(|e: Invalid| invalid(e.at("server")))?,
            namespace: context.text("namespace").unwrap_or("default".into()),
            ca: cluster.pem("certificate-authority")?,
            token,
            client_cert: user.pem("client-certificate")?,
            client_key,
            exec: exec.map(|exec| exec.exec(cluster)).transpose()?,
        }))
    }

    /// A scope or a password that the operator gave stays.
    pub fn complete(self, connection: &mut Connection) {
        connection.kind = Some(Kind::Kubernetes);
        (connection.ca, connection.client_cert, connection.client_key) = (self.ca, self.client_cert, self.client_key);
        connection.kubernetes.exec = self.exec.filter(|_| connection.password.is_none());
        // An empty one keeps an earlier token from being inherited, and from being asked for.
        connection.password = connection.password.take().or(self.token).or(Some(Password::Given("".into())));
        if connection.scope.is_empty() {
            connection.scope.push(self.namespace);
        }
    }
}
