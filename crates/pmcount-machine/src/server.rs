//! A page for Prometheus to scrape.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// A client that is slower than this is dropped.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: u64 = 16 * 1024;
const MOST_CLIENTS: usize = 32;

/// Serves what `page` gives at `/metrics`, from a thread of its own, until the process ends. Gives the address.
///
/// A bare port, as in `9857` or `:9857`, is on the loopback interface: other machines are let in only by an address
/// that says so, such as `0.0.0.0:9857`.
pub fn serve(address: &str, page: impl Fn() -> String + Send + Sync + 'static) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(&resolve(address)?[..])?;
    let (address, page) = (listener.local_addr()?, Arc::new(page));
    thread::Builder::new().name("pmcount-metrics".into()).spawn(move || {
        for client in listener.incoming() {
            match client {
                Ok(client) if Arc::strong_count(&page) <= MOST_CLIENTS => {
                    let page = Arc::clone(&page);
                    // A client that fails, or finds no thread, will ask again.
                    drop(thread::Builder::new().spawn(move || answer(&client, &*page)));
                }
                Ok(_) => {}
                // Out of descriptors, most likely.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    })?;
    Ok(address)
}

fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let address = address.trim();
    match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]),
        Err(_) => Ok(address.to_socket_addrs()?.collect()),
    }
}

/// A client whose time runs out, however it spreads its bytes.
struct Hurried<'a>(&'a TcpStream, Instant);

impl Read for Hurried<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A time-out of zero is refused, which ends the request too.
        self.0.set_read_timeout(Some(PATIENCE.saturating_sub(self.1.elapsed())))?;
        self.0.read(buffer)
    }
}

fn answer(mut client: &TcpStream, page: &dyn Fn() -> String) -> io::Result<()> {
    client.set_write_timeout(Some(PATIENCE))?;
    let lines = BufReader::new(Hurried(client, Instant::now()).take(LONGEST_REQUEST)).lines();
    let head: Vec<String> =
        lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<Result<_, _>>()?;
    let mut request = head.first().map_or("", String::as_str).split([' ', '?']);
    let (status, body) = match (request.next(), request.next()) {
        (Some("GET"), Some("/metrics" | "/")) => ("200 OK", page()),
        (Some("GET"), _) => ("404 Not Found", "The figures are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let kind = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nX-Content-Type-Options: nosniff";
    let length = body.len();
    let reply = format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}");
    client.write_all(reply.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_is_on_loopback() {
        for address in ["9857", " :9857 ", "127.0.0.1:9857"] {
            assert_eq!(resolve(address).unwrap(), [SocketAddr::from(([127, 0, 0, 1], 9857))]);
        }
    }

    #[test]
    fn a_silent_client_holds_up_no_other() {
        let address = serve("0", || "up 1\n".into()).unwrap();
        let _silent = TcpStream::connect(address).unwrap();
        let ask = |request: &str| {
            let mut client = TcpStream::connect(address).unwrap();
            client.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
            io::read_to_string(client).unwrap()
        };
        assert!(ask("GET /metrics?x=1").ends_with("\r\n\r\nup 1\n"));
        assert!(ask("GET /other").starts_with("HTTP/1.1 404") && ask("POST /metrics").starts_with("HTTP/1.1 405"));
    }
}
