//! Plain HTTP, for probes and scrapes. It asks for no credential, so no answer may hold a secret.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode, body::Bytes, header::CONTENT_TYPE, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, time::timeout};

const DEADLINE: Duration = Duration::from_secs(20);
/// The least that hyper allows.
const REQUEST_BYTES: usize = 8192;

/// `answer` is given the path. Without a text, the status is 503.
pub async fn serve<F: Future<Output = Option<String>> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(String) -> F + Send + Sync + 'static,
) -> ! {
    let answer = Arc::new(answer);
    loop {
        let socket = TokioIo::new(ballast_link::next_caller(&listener).await);
        let answer = answer.clone();
        let service = service_fn(move |request: Request<_>| {
            let text = answer(request.uri().path().into());
            async { Ok::<_, Infallible>(respond(text.await)) }
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(socket, service);
        tokio::spawn(timeout(DEADLINE, connection));
    }
}

fn respond(text: Option<String>) -> Response<Full<Bytes>> {
    let status = if text.is_some() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut response = Response::new(text.unwrap_or_default().into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
