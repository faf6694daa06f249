//! HTTP/1.1 over a connection that is kept alive. Redirects are never followed.

mod poster;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response};
use tokio::task::AbortHandle;

pub use self::poster::HttpTarget;
use crate::link::Failure;
use crate::net::{Endpoint, Secret};

const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

/// A server, and the headers that go with every request to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub endpoint: Endpoint,
    headers: HeaderMap,
}

impl Server {
    pub fn new(endpoint: Endpoint) -> Result<Server, String> {
        let authority = endpoint.to_string();
        let host = authority.strip_suffix(if endpoint.tls.is_some() { ":443" } else { ":80" }).unwrap_or(&authority);
        let mut server = Server { endpoint, headers: HeaderMap::new() };
        server.set_header("host", &Secret(host.into()))?;
        server.set_header("user-agent", &Secret(concat!("edge-agent/", env!("CARGO_PKG_VERSION")).into()))?;
        Ok(server)
    }

    pub fn set_header(&mut self, name: &str, value: &Secret) -> Result<(), String> {
        let name = HeaderName::try_from(name).map_err(|_| "this is no valid header name")?;
        if [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING].contains(&name) {
            return Err("the agent sets this header itself".into());
        }
        let mut value =
            HeaderValue::try_from(value.0.trim()).map_err(|_| "a header's value must be one line of text")?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    pub(crate) fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Request<Full<Bytes>>, Failure> {
        // The path may hold a token, so the error does not quote it.
        let mut request =
            Request::builder().method(method).uri(path).body(Full::new(body)).map_err(Failure::refused)?;
        request.headers_mut().clone_from(&self.headers);
        Ok(request)
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Failure> {
        let stream = hyper_util::rt::TokioIo::new(self.endpoint.connect().await?);
        let (sender, driver) = http1::handshake(stream).await.map_err(|error| broken(&error))?;
        Ok(Connection { sender, driver: tokio::spawn(driver).abort_handle() })
    }

    /// The body is `None` if it is larger than `max_bytes`, or breaks off.
    pub(crate) async fn exchange(
        &self,
        kept: &mut Option<Connection>,
        request: Request<Full<Bytes>>,
        max_bytes: usize,
    ) -> Result<Response<Option<Bytes>>, Failure> {
        loop {
            let (mut connection, fresh) = match kept.take() {
                Some(connection) => (connection, false),
                None => (self.connect().await?, true),
            };
            let sender = &mut connection.sender;
            match async {
                sender.ready().await?;
                sender.send_request(request.clone()).await
            }
            .await
            {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    let body = Limited::new(body, max_bytes).collect().await.ok().map(|body| body.to_bytes());
                    *kept = Some(connection).filter(|_| body.is_some());
                    return Ok(Response::from_parts(head, body));
                }
                Err(error) if fresh => return Err(broken(&error)),
                // Servers close idle connections as they please, also just as a request is on its way.
                Err(_) => {}
            }
        }
    }
}

pub(crate) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn broken(error: &hyper::Error) -> Failure {
    match std::error::Error::source(error) {
        Some(cause) => Failure::broken(format_args!("{error}: {cause}")),
        None => Failure::broken(error),
    }
}

/// A date is measured against the server's own clock, since the gateway's may be wrong.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = text(header::RETRY_AFTER)?.parse().ok().map(Duration::from_secs);
    let until = || date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or_else(SystemTime::now)).ok();
    seconds.or_else(until).map(|wait| wait.min(MAX_RETRY_AFTER))
}
