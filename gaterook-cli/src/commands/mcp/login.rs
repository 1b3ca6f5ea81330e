//! Signs in to a server: in a browser here, or in one elsewhere whose last URL is pasted back.

use crate::context::Context;
use crate::{Done, failed, terminal};
use gaterook_api::FailureKind;
use gaterook_api::routes::{FinishSignIn, StartSignIn};
use gaterook_config::Name;
use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

const PATH: &str = "/callback";
const WAIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Login {
    name: Name,
    /// The port in http://127.0.0.1:PORT/callback, for a client that is registered with one
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Login {
    pub fn run(self, context: &Context) -> Done {
        let listener = TcpListener::bind(("127.0.0.1", self.port)).map_err(failed("listen for the browser"))?;
        let origin = format!("http://{}", listener.local_addr().map_err(failed("listen for the browser"))?);
        let page = context.call(&StartSignIn { name: self.name.clone(), redirect_uri: format!("{origin}{PATH}") })?;
        terminal::remark(format_args!(
            "Sign in at this page. If the browser is on another machine, paste the URL that it ends on.\n{page}"
        ));
        let usual =
            std::io::stderr().is_terminal().then(|| if cfg!(target_os = "macos") { "open" } else { "xdg-open" }.into());
        if let Some(browser) = std::env::var_os("BROWSER").or(usual) {
            let _ = Command::new(browser)
                .arg(&page)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
        }
        let (pasted, callbacks) = channel();
        let visited = pasted.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().find_map(visit).map(|target| visited.send(origin + &target))
        });
        std::thread::spawn(move || {
            std::io::stdin()
                .lines()
                .map_while(Result::ok)
                .find(|line| line.contains('?'))
                .map(|line| pasted.send(line.trim().into()))
        });
        let callback = callbacks
            .recv_timeout(WAIT)
            .map_err(|_| FailureKind::Failed.because("nobody signed in within 10 minutes"))?;
        context.call(&FinishSignIn { name: self.name.clone(), callback })?;
        context.done(format_args!("Signed in to `{}`.", self.name))
    }
}

/// A browser also opens links that it never uses, and asks for icons.
fn visit(mut stream: TcpStream) -> Option<String> {
    stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    let head: Vec<_> = BufReader::new(&stream)
        .take(32 << 10)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let target = head.first()?.split(' ').nth(1).filter(|target| target.starts_with(&format!("{PATH}?")))?;
    let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nGaterook has the answer. You can go back to the terminal.\n");
    Some(target.into())
}
