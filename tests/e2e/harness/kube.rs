//! One real API server for all tests, each of which has a namespace of its own, and a stand-in for a node's kubelet.

use super::server::{Recipe, Server, certificates, free_port};
use super::{Answer, Rook, Seen, eventually};
use serde_json::{Value, json};
use std::sync::OnceLock;
use tempfile::TempDir;

/// Its third argument is a directory of `certificates`, and two ports for etcd.
const API_SERVER: Recipe = Recipe {
    name: "kube-apiserver",
    program: "kube-apiserver",
    script: r#"
        set -- "$2" $3
        clients=http://127.0.0.1:$3 peers=http://127.0.0.1:$4
        etcd --data-dir etcd --listen-client-urls $clients --advertise-client-urls $clients --listen-peer-urls $peers \
          --initial-advertise-peer-urls $peers --initial-cluster default=$peers &
        others=$!
        kube-apiserver --etcd-servers=$clients --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$1" \
          --endpoint-reconciler-type=none --tls-cert-file="$2/server.crt" --tls-private-key-file="$2/server.key" \
          --client-ca-file="$2/ca.crt" --token-auth-file="$2/tokens" --authorization-mode=RBAC \
          --service-account-issuer=https://localhost --service-account-key-file="$2/old.key" \
          --service-account-signing-key-file="$2/old.key" --service-cluster-ip-range=10.0.0.0/24 \
          --disable-admission-plugins=ServiceAccount &
        until grep -q 'Serving securely' log; do kill -0 $! && sleep 0.1 || { kill $others; exit; }; done"#,
};

/// Its third argument is that directory.
const KUBELET: Recipe = Recipe {
    name: "a stand-in kubelet",
    program: "python3",
    script: r#"
        python3 "$3/kubelet.py" "$2" "$3" &
        until grep -q listening log; do kill -0 $! && sleep 0.05 || exit; done"#,
};

pub struct Kube {
    server: Server,
    files: TempDir,
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
}

impl Kube {
    /// It may do anything. The client certificate is the user `app`, who may do nothing.
    pub const TOKEN: &str = "cluster-canary-4f9a1c77";

    /// With a new namespace.
    pub fn with(namespace: &str) -> Option<&'static Self> {
        static SHARED: OnceLock<Option<Kube>> = OnceLock::new();
        let kube = SHARED.get_or_init(Self::start).as_ref().or_else(|| super::missing(API_SERVER.name))?;
        kube.create("/api/v1/namespaces", json!({"metadata": {"name": namespace}}));
        Some(kube)
    }

    fn start() -> Option<Self> {
        let files = certificates()?;
        std::fs::write(files.path().join("tokens"), format!("{},admin,1,system:masters\n", Self::TOKEN)).unwrap();
        let server = API_SERVER.start(&format!("{} {} {}", files.path().display(), free_port(), free_port()))?;
        let ca = reqwest::Certificate::from_pem(&std::fs::read(files.path().join("ca.crt")).unwrap()).unwrap();
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([ca]).pool_max_idle_per_host(0).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let kube = Self { server, files, runtime, client };
        eventually("the API server was ready", || kube.send("GET /readyz", &[], String::new()).0 == 200);
        Some(kube)
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.server.port)
    }

    /// The path of one of its `certificates`.
    pub fn file(&self, name: &str) -> String {
        self.files.path().join(name).display().to_string()
    }

    /// As connection `shop`, with more lines for it.
    pub fn serving(&self, env: &str, namespace: &str, more: &str) -> Rook {
        let url = format!("{}?sslrootcert={}", self.url(), self.file("ca.crt"));
        let settings = format!("kind = 'kubernetes'\npassword = '{}'\nscope = ['{namespace}']\n{more}", Self::TOKEN);
        Rook::serving_url(&url, env, "", &settings)
    }

    fn send(&self, line: &str, headers: &[(&str, &str)], body: String) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            self.client.request(method.parse().unwrap(), self.url() + path).bearer_auth(Self::TOKEN).body(body);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, media_type: &str, body: Value) -> Value {
        let (status, text) = self.send(&format!("{method} {path}"), &[("Content-Type", media_type)], body.to_string());
        assert!(status < 300, "{method} {path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.must("POST", path, "application/json", object)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.must("PATCH", path, "application/merge-patch+json", patch)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must("DELETE", path, "application/json", json!({}));
    }

    /// The object, or the Status that says why there is none.
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.send(&format!("GET {path}"), &[], String::new()).1).unwrap()
    }

    /// For a `Web` that stands before it.
    pub fn relay(&self, seen: &Seen) -> Answer {
        let (accept, media_type) = (seen.header("accept"), seen.header("content-type"));
        let (status, body) =
            self.send(&seen.line, &[("Accept", &accept), ("Content-Type", &media_type)], seen.body.clone());
        Answer::new(status, body)
    }

    /// Adds a node, whose logs are the `file`s that tests/servers/kubelet.py names.
    pub fn node(&self, name: &str) -> Option<Server> {
        std::fs::write(self.file("kubelet.py"), include_str!("../../servers/kubelet.py")).unwrap();
        let kubelet = KUBELET.start(&self.file(""))?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}},
        });
        self.create("/api/v1/nodes", json!({"metadata": {"name": name}, "status": status}));
        Some(kubelet)
    }
}
