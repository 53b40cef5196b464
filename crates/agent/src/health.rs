//! Answers the kubelet's readiness probe, and whoever asks for the member's vitals.

use std::{convert::Infallible, future::ready, time::Duration};

use ballast_model::protocol::{VITALS_PATH, Vitals};
use http_body_util::Full;
use hyper::{Request, Response, StatusCode, body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, time::timeout};

use crate::network;

const DEADLINE: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, is_ready: watch::Receiver<bool>, vitals: watch::Receiver<Vitals>) {
    loop {
        let socket = TokioIo::new(network::accept(&listener).await);
        let (is_ready, vitals) = (is_ready.clone(), vitals.clone());
        let answer = service_fn(move |request: Request<_>| {
            let mut response = Response::new(Full::<Bytes>::default());
            if request.uri().path() == VITALS_PATH {
                *response.body_mut() = serde_json::to_vec(&*vitals.borrow()).unwrap_or_default().into();
            } else if !*is_ready.borrow() {
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            }
            ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(timeout(
            DEADLINE,
            http1::Builder::new().keep_alive(false).serve_connection(socket, answer),
        ));
    }
}
