//! A way to a server on which a test can edit or cut what the daemon sends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

#[derive(PartialEq)]
pub enum Flow {
    Pass,
    Cut,
    /// It is lost, and neither side is told.
    Lose,
    /// The server gets this, and its answer is lost.
    PassAndCut,
}

/// Returns its port. `watch` makes, for each connection, what sees each piece that is sent.
pub fn start<W>(to: u16, watch: impl Fn() -> W + Send + 'static) -> u16
where
    W: FnMut(&mut [u8]) -> Flow + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let (mut server, mut watch) = (TcpStream::connect(("127.0.0.1", to)).unwrap(), watch());
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let (mut from_server, mut to_client) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
            std::thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    let flow = watch(&mut buffer[..length]);
                    if flow == Flow::Lose {
                        continue;
                    } else if flow != Flow::Pass {
                        let _ = client.shutdown(Shutdown::Both);
                    }
                    if flow == Flow::Cut || server.write_all(&buffer[..length]).is_err() {
                        break;
                    }
                }
                server.shutdown(Shutdown::Write)
            });
        }
    });
    port
}

pub fn find(piece: &[u8], text: &str) -> Option<usize> {
    piece.windows(text.len()).position(|window| window == text.as_bytes())
}
