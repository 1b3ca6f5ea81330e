//! Real servers, on loopback.

use super::{PASSWORD, eventually, missing};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// Each script is given a password and a port, and runs in a new directory. It starts its server in the
/// background, and waits until that answers. A third argument can hold commands that change the set-up.
pub const POSTGRES: Recipe = Recipe {
    name: "PostgreSQL",
    program: "initdb",
    script: r#"
        printf '%s\n' "$1" >password
        initdb -D data -U app -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync || exit
        eval "$3"
        postgres -D data -h 127.0.0.1 -p "$2" -k '' -c fsync=off -c timezone=UTC -c max_connections=300 &
        until pg_isready -q -h 127.0.0.1 -p "$2"; do kill -0 $! && sleep 0.05 || exit; done"#,
};

pub const MYSQL: Recipe = Recipe {
    name: "MySQL",
    program: "mysqld",
    script: r#"
        mysqld --version | grep -qv MariaDB && mysqld --no-defaults --initialize-insecure --datadir="$PWD/data" --tmpdir="$PWD" || exit
        printf '%s;\n' "CREATE USER app IDENTIFIED BY '$1'" 'GRANT ALL ON *.* TO app WITH GRANT OPTION' >init.sql
        eval "$3"
        mysqld --no-defaults --datadir="$PWD/data" --tmpdir="$PWD" --bind-address=127.0.0.1 --port="$2" --socket="$PWD/s" --mysqlx=OFF \
          --skip-log-bin --init-file="$PWD/init.sql" --default-time-zone=+00:00 --innodb-flush-log-at-trx-commit=0 \
          --innodb-file-per-table=OFF --max-allowed-packet=256M $options &
        until mysql --no-defaults -S s -uroot -e 'DO 1'; do kill -0 $! && sleep 0.1 || exit; done"#,
};

pub const MARIADB: Recipe = Recipe {
    name: "MariaDB",
    program: "mariadbd",
    script: r#"
        base=$(dirname "$(command -v mariadb-install-db)")/..
        mariadb-install-db --no-defaults --basedir="$base" --datadir="$PWD/data" --tmpdir="$PWD" --skip-test-db --skip-name-resolve \
          --auth-root-authentication-method=normal --force || exit
        printf '%s;\n' "CREATE USER app IDENTIFIED BY '$1'" 'GRANT ALL ON *.* TO app WITH GRANT OPTION' >init.sql
        eval "$3"
        mariadbd --no-defaults --basedir="$base" --datadir="$PWD/data" --tmpdir="$PWD" --bind-address=127.0.0.1 --port="$2" \
          --socket="$PWD/s" --skip-name-resolve --character-set-server=utf8mb4 --init-file="$PWD/init.sql" \
          --default-time-zone=+00:00 --innodb-flush-log-at-trx-commit=0 --innodb-file-per-table=OFF \
          --max-allowed-packet=256M $options &
        until mariadb --no-defaults -S s -uroot -e 'DO 1'; do kill -0 $! && sleep 0.1 || exit; done"#,
};

/// Its third argument is PostgreSQL's port. With one server connection, whatever a client leaves, the next one gets.
pub const PGBOUNCER: Recipe = Recipe {
    name: "PgBouncer",
    program: "pgbouncer",
    script: r#"
        echo "\"app\" \"$1\"" >users
        printf '%s\n' [databases] "* = host=127.0.0.1 port=$3" [pgbouncer] listen_addr=127.0.0.1 "listen_port=$2" \
          unix_socket_dir= auth_type=scram-sha-256 auth_file=users pool_mode=transaction default_pool_size=1 >ini
        pgbouncer ini &
        until pg_isready -q -h 127.0.0.1 -p "$2"; do kill -0 $! && sleep 0.05 || exit; done"#,
};

/// Its third argument is more options.
pub const MONGOD: Recipe = Recipe {
    name: "MongoDB",
    program: "mongod",
    script: r#"
        mkdir data && echo 0123456789 >key && chmod 600 key || exit
        mongod --dbpath data --bind_ip 127.0.0.1 --port "$2" --nounixsocket --wiredTigerCacheSizeGB 0.25 \
          --setParameter diagnosticDataCollectionEnabled=false $3 &
        until grep -q 'Waiting for connections' log; do kill -0 $! && sleep 0.05 || exit; done"#,
};

/// Its third argument is lines for its file. A line `--sentinel` makes it a sentinel.
pub const REDIS: Recipe = Recipe {
    name: "Redis",
    program: "redis-server",
    script: r#"
        printf '%s\n' 'bind 127.0.0.1' "port $2" "$3" | grep -v '^--' >conf
        $0 conf $(echo "$3" | grep '^--') &
        until grep -qE 'Ready to accept|monitor master' log; do kill -0 $! && sleep 0.02 || exit; done"#,
};

pub const VALKEY: Recipe = Recipe { name: "Valkey", program: "valkey-server", ..REDIS };

/// The variables keep it from calling any other host.
pub const VAULT: Recipe = Recipe {
    name: "Vault",
    program: "vault",
    script: r#"
        export HOME=$PWD VAULT_ADDR=http://127.0.0.1:$2 VAULT_TOKEN=root-canary-token CHECKPOINT_DISABLE=1 \
          SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true AWS_EC2_METADATA_DISABLED=true DBUS_SESSION_BUS_ADDRESS=disabled:
        vault server -dev -dev-listen-address="127.0.0.1:$2" -dev-root-token-id=$VAULT_TOKEN -dev-no-store-token &
        until grep -q 'Root Token' log; do kill -0 $! && sleep 0.1 || exit; done"#,
};

/// An emulator of AWS.
pub const MOTO: Recipe = Recipe {
    name: "moto",
    program: "moto_server",
    script: r#"
        moto_server -H 127.0.0.1 -p "$2" &
        until grep -q 'Running on' log; do kill -0 $! && sleep 0.1 || exit; done"#,
};

pub const OPENSEARCH: Recipe = Recipe {
    name: "OpenSearch",
    program: "opensearch",
    script: r#"
        base=$(dirname "$(command -v opensearch)")/..
        cp -r "$base/libexec/opensearch/config" . && sed -i.old -E '/logs\/|HeapDumpPath|PreTouch/d' config/jvm.options || exit
        OPENSEARCH_JAVA_HOME=$base/lib/jvm OPENSEARCH_PATH_CONF=$PWD/config OPENSEARCH_TMPDIR=$PWD \
          OPENSEARCH_JAVA_OPTS='-Xms256m -Xmx256m -XX:TieredStopAtLevel=1' "$base/libexec/opensearch/bin/opensearch" \
          -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port="$2" -Etransport.port=0 -Epath.data="$PWD/data" \
          -Epath.logs="$PWD/logs" -Ecluster.routing.allocation.disk.threshold_enabled=false &
        until grep -q 'recovered .0. indices' log; do kill -0 $! && sleep 0.2 || exit; done"#,
};

/// gnome-keyring on a session bus of its own, at the path that is its third argument.
pub const SECRET_SERVICE: Recipe = Recipe {
    name: "gnome-keyring",
    program: "gnome-keyring-daemon",
    script: r#"
        export HOME=$PWD XDG_RUNTIME_DIR=$PWD XDG_DATA_HOME=$PWD DBUS_SESSION_BUS_ADDRESS=unix:path=$3
        echo "<busconfig><listen>unix:path=$3</listen><policy context='default'><allow own='*'/>
          <allow send_destination='*'/><allow receive_sender='*'/></policy></busconfig>" >bus.xml
        dbus-daemon --nofork --config-file bus.xml &
        others=$!
        until [ -S "$3" ]; do kill -0 $! && sleep 0.05 || exit; done
        printf %s "$1" | gnome-keyring-daemon --foreground --unlock --components=secrets &
        until dbus-send --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets/aliases/default \
          org.freedesktop.DBus.Properties.GetAll string:org.freedesktop.Secret.Collection; do kill -0 $! && sleep 0.05 || exit; done"#,
};

/// Its third argument is a directory with its keys. Root gives it users of its own, with the password, in a mount
/// namespace. Anyone else can only log in as themselves.
pub const SSHD: Recipe = Recipe {
    name: "OpenSSH",
    program: "sshd",
    script: r#"
        printf '%s\n' "ListenAddress 127.0.0.1:$2" "HostKey $3/host" "HostKey $3/host-rsa" "AuthorizedKeysFile $3/authorized" \
          'Subsystem sftp internal-sftp' 'PidFile none' 'StrictModes no' 'KbdInteractiveAuthentication no' 'MaxStartups 100' >conf
        sshd=$(command -v sshd)
        $sshd -V 2>&1 | grep -q 'OpenSSH_9.[0-7]' || echo 'PerSourcePenalties no' >>conf
        if [ "$(id -u)" = 0 ]; then
          printf '%s\n' root:x:0:0::/:/bin/false sshd:x:65532:65532::/:/bin/false "app:x:65533:65533::$3:/bin/bash" \
            "hop:x:65531:65533::$3:/bin/sh" >passwd
          printf '%s\n' "app:$(openssl passwd -6 "$1"):20000::::::" 'hop:*:20000::::::' >shadow
          chmod 644 passwd && chown 65533 "$3"
          unshare -m sh -c 'for file in passwd shadow; do mount --bind $file /etc/$file || exit; done
            mount -t tmpfs -o mode=755 none /var && mount -t tmpfs -o mode=755 none /run &&
              mkdir -p /var/empty /run/sshd && exec $0 -D -e -f conf' "$sshd" &
        else
          $sshd -D -e -f conf &
        fi
        until grep -q 'Server listening' log; do kill -0 $! && sleep 0.02 || exit; done"#,
};

/// Its third argument is the socket, beside which is the key `client`.
pub const SSH_AGENT: Recipe = Recipe {
    name: "ssh-agent",
    program: "ssh-agent",
    script: r#"
        ssh-agent -D -a "$3" &
        until SSH_AUTH_SOCK=$3 ssh-add "${3%/*}/client"; do kill -0 $! && sleep 0.02 || exit; done"#,
};

/// Its third argument is a directory of `certificates`.
pub const HTTPS: Recipe = Recipe {
    name: "OpenSSL's server",
    program: "openssl",
    script: r#"
        openssl s_server -www -accept "127.0.0.1:$2" -cert "$3/server.crt" -key "$3/server.key" &
        until grep -q ACCEPT log; do kill -0 $! && sleep 0.02 || exit; done"#,
};

/// Its third argument is a command, with `PORT` for the port.
pub const MCP_OVER_HTTP: Recipe = Recipe {
    name: "an MCP server",
    program: "sh",
    script: r#"
        eval "PORT=$2; exec $3" &
        until grep -qE 'listening|Uvicorn running' log; do kill -0 $! && sleep 0.05 || exit; done"#,
};

pub struct Recipe {
    pub name: &'static str,
    pub(super) program: &'static str,
    pub(super) script: &'static str,
}

pub struct Server {
    pub port: u16,
    directory: String,
    shell: Child,
}

impl Recipe {
    pub fn start(&self, more: &str) -> Option<Server> {
        self.try_start(free_port(), more).or_else(|| missing(self.name))
    }

    /// The shell stops the server and clears up when its stdin closes, which is when the tests end, however they do.
    pub fn try_start(&self, port: u16, more: &str) -> Option<Server> {
        const NOBODY: u32 = 65534;
        std::env::split_paths(&std::env::var_os("PATH")?).find(|directory| directory.join(self.program).exists())?;
        let script = format!(
            r#"directory=$(mktemp -d) && cd "$directory" && exec 3>&1 >log 2>&1 || exit
               trap 'tail -n 20 log >&3; cd / && rm -rf "$directory"' EXIT
               {}
               trap 'cd / && rm -rf "$directory"' EXIT
               echo "ready $directory" >&3
               exec 3>&-
               read -r _
               case $0 in initdb) kill -INT $! ;; *) kill -KILL $! $others ;; esac
               wait"#,
            self.script
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script, self.program, PASSWORD, &port.to_string(), more])
            .current_dir("/")
            .env_remove("TMPDIR");
        // Only the databases refuse to run as root.
        if rustix::process::geteuid().is_root()
            && ![MOTO.name, SECRET_SERVICE.name, SSHD.name, SSH_AGENT.name, MCP_OVER_HTTP.name].contains(&self.name)
        {
            shell.uid(NOBODY).gid(NOBODY);
        }
        let mut shell = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
        let first = said.next().unwrap_or_default();
        let Some(directory) = first.strip_prefix("ready ") else {
            panic!("{} did not start: {first}\n{}", self.name, said.collect::<Vec<_>>().join("\n"))
        };
        Some(Server { port, directory: directory.into(), shell })
    }
}

impl Server {
    pub fn log(&self) -> String {
        std::fs::read_to_string(format!("{}/log", self.directory)).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shell.stdin.take();
        eventually("the server stopped", || self.shell.try_wait().unwrap().is_some());
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A CA, with certificates from it for `localhost` and for the user `app`; another CA; and one of X.509 version 1.
pub fn certificates() -> Option<TempDir> {
    const SCRIPT: &str = r#"set -e
        key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
        for ca in ca other; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.crt; done
        for pair in server:localhost client:app; do
            name=${pair%:*}
            echo "subjectAltName=DNS:${pair#*:}" >extensions
            openssl req $key -subj "/CN=${pair#*:}" -keyout $name.key -out request
            openssl x509 -req -in request -CA ca.crt -CAkey ca.key -CAcreateserial -extfile extensions -out $name.crt
        done
        openssl req -newkey rsa:2048 -nodes -subj /CN=old -keyout old.key -out request
        openssl x509 -req -in request -signkey old.key -out old.crt
        chmod 644 ./*"#;
    let directory = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir_in("/tmp").unwrap();
    let made = Command::new("sh").args(["-c", SCRIPT]).current_dir(&directory).output().unwrap();
    if made.status.success() { Some(directory) } else { missing("openssl") }
}
