//! One HTTP request to a server on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::ports::address;
use crate::wait::TIMEOUT;

/// Gives the status and the body, or `None` if nothing answers.
pub fn request(
    port: u16,
    method: &str,
    path: &str,
    query: &[(&str, &str)],
) -> Option<(u16, String)> {
    let mut target = path.to_string();
    for (index, (key, value)) in query.iter().enumerate() {
        target += &format!("{}{key}=", if index == 0 { '?' } else { '&' });
        target.extend(value.bytes().map(|byte| format!("%{byte:02X}")));
    }
    let mut connection = TcpStream::connect(address(port)).ok()?;
    connection.set_read_timeout(Some(TIMEOUT)).ok()?;
    let head =
        format!("{method} {target} HTTP/1.0\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n");
    connection.write_all(head.as_bytes()).ok()?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

/// The body of an answer that must be 200.
#[track_caller]
pub fn get(port: u16, path: &str, query: &[(&str, &str)]) -> String {
    let (status, body) = request(port, "GET", path, query).expect("an HTTP reply");
    assert_eq!(status, 200, "{path} {query:?}: {body}");
    body
}
