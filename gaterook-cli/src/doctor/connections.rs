//! What each login may do, where it leads, and how it gets there.

use super::{Check, Report};
use gaterook_api::{Reach, show};
use gaterook_config::{Config, Connection, Env, Name, Product};
use std::collections::BTreeMap;

pub fn check(
    report: &mut Report,
    config: &Config,
    logins: &BTreeMap<Name, Result<Option<Reach>, String>>,
    is_shared: bool,
) {
    let reach = |name| logins.get(name).and_then(|login| login.as_ref().ok()?.as_ref());
    let prod: Vec<_> = config.connections.iter().filter(|(_, it)| it.env == Env::Prod).collect();
    for (name, connection) in &config.connections {
        let new_login = format!("`gaterook connection edit {name} --url URL --ask-password`");
        match logins.get(name) {
            Some(Ok(Some(reach))) => {
                let read_only = config.endpoints.iter().filter(|(_, it)| it.read_only && it.connections.contains(name));
                let read_only: Vec<_> = read_only.map(|(name, _)| format!("`{name}`")).collect();
                if reach.is_superuser {
                    let problem = format!(
                        "`{name}` logs in as a superuser or its like, so an approved statement can reach the whole server."
                    );
                    report.found(
                        Check::Superuser,
                        problem,
                        format!("create a login with only the rights that it needs, then {new_login}"),
                    );
                }
                if reach.can_write && !read_only.is_empty() {
                    let problem = format!(
                        "`{name}` is behind read-only endpoint {}, but its login can write.",
                        show::list(read_only)
                    );
                    report.found(
                        Check::CanWrite,
                        problem,
                        format!("create a login that has only SELECT, then {new_login}"),
                    );
                }
            }
            Some(Err(why)) => {
                let problem = format!("`{name}` could not be examined: {why}.");
                report.found(
                    Check::Unreachable,
                    problem,
                    format!("mend it until `gaterook connection test {name}` passes"),
                );
            }
            _ if connection.url.product().is_some_and(Product::is_database) => {
                report.unchecked.push(format!("the rights of `{name}`, as its server cannot be asked"))
            }
            _ => {}
        }
        for (other, live) in prod.iter().filter(|_| connection.env != Env::Prod) {
            let shares = reach(name)
                .zip(reach(other))
                .is_some_and(|(one, other)| !one.identities.is_disjoint(&other.identities));
            let borders = reach(name)
                .zip(reach(other))
                .is_some_and(|(one, other)| !one.neighbours.is_disjoint(&other.identities));
            if shares || place(connection).is_some_and(|it| Some(it) == place(live)) {
                let problem = format!(
                    "`{name}` has {}'s rules, but is the same database as prod connection `{other}`, or a physical copy of it.",
                    connection.env
                );
                report.found(
                    Check::SameAsProd,
                    problem,
                    format!("`gaterook connection remove {name}`, or add it again with --env prod"),
                );
            } else if borders {
                let problem = format!(
                    "`{name}` has {}'s rules, but its login can reach the database of prod connection `{other}`.",
                    connection.env
                );
                report.found(
                    Check::SameAsProd,
                    problem,
                    format!("create a login with rights on only its own database, then {new_login}"),
                );
            }
        }
        if connection.url.product() != Some(Product::Ssh)
            && !connection.url.is_local()
            && !connection.tls_mode().starts_with("verify")
        {
            let problem =
                format!("`{name}` has sslmode={}, so anyone on the way can pose as its server.", connection.tls_mode());
            let fix = format!(
                "`gaterook connection edit {name} --url URL`, with sslmode=verify-full, and sslrootcert=FILE for a private CA"
            );
            report.found(Check::Tls, problem, fix);
        }
    }
    if !is_shared && !prod.is_empty() {
        let names = show::list(prod.iter().map(|(name, _)| format!("`{name}`")));
        let problem = format!(
            "Prod ({names}) is behind a daemon that runs as you, which an agent with your shell could replace."
        );
        let fix = match cfg!(target_os = "macos") {
            true => "run the agent in a sandbox or as another user, or use Gaterook's system service on Linux",
            false => {
                "install both programs in /usr/local/bin, run `sudo gaterook service install --system`, and restore a backup there"
            }
        };
        report.found(Check::ProdPerUser, problem, fix);
    }
}

/// For a server that cannot be asked.
fn place(connection: &Connection) -> Option<(String, u16, &Option<String>, &Option<Name>)> {
    let server = connection.url.server()?;
    Some((server.host.to_lowercase(), server.port_or_default(), &server.database, &connection.via))
}
