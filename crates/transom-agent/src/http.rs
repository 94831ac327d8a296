//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::state::State;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn serve(state: Arc<State>, stream: TcpStream, _permit: OwnedSemaphorePermit) {
    let service = service_fn(|request: Request<_>| {
        let (state, path) = (state.clone(), request.uri().path().to_owned());
        // A slow scrape must not hold up the heartbeats.
        tokio::task::spawn_blocking(move || respond(&state, &path))
    });
    // One request to a connection, so that after an upgrade scrapes reach the new agent.
    let mut server = http1::Builder::new();
    let connection = server.keep_alive(false).serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(REQUEST_TIMEOUT, connection).await {
        tracing::debug!("a metrics request failed: {error}");
    }
}

fn respond(state: &State, path: &str) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, state.metrics.render(&state.ledger)),
        "/readyz" if state.admit().is_err() => {
            (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into())
        }
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, prometheus::TEXT_FORMAT);
    response.body(body).expect("a fixed status and header")
}
