//! Answers the kubelet's readiness probe.

use std::{convert::Infallible, future::ready, time::Duration};

use http_body_util::Empty;
use hyper::{Response, StatusCode, body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, time::timeout};

use crate::network;

const DEADLINE: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, is_ready: watch::Receiver<bool>) {
    loop {
        let socket = TokioIo::new(network::accept(&listener).await);
        let is_ready = is_ready.clone();
        let answer = service_fn(move |_| {
            let mut response = Response::new(Empty::<Bytes>::new());
            *response.status_mut() =
                if *is_ready.borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(timeout(
            DEADLINE,
            http1::Builder::new().keep_alive(false).serve_connection(socket, answer),
        ));
    }
}
