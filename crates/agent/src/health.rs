//! Answers the kubelet's readiness probe, and whoever asks for the member's vitals or metrics.

use std::sync::Arc;

use ballast_metrics::http;
use ballast_protocol::messages::DIAGNOSTICS_PATH;
use tokio::net::TcpListener;

use crate::metrics::Gauges;

pub async fn serve(listener: TcpListener, gauges: Arc<Gauges>) {
    let answer = move |path: String| {
        let gauges = gauges.clone();
        async move {
            match path.as_str() {
                ballast_metrics::PATH => Some(gauges.text().await),
                DIAGNOSTICS_PATH => serde_json::to_string(&*gauges.diagnostics.borrow()).ok(),
                _ => gauges.is_ready.borrow().then(String::new),
            }
        }
    };
    http::serve(listener, answer).await
}
