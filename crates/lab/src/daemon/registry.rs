//! A read-only OCI registry, so that nodes really pull, and a missing image is a real 404.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use ballast_lab::image::{Digest, MANIFEST_TYPE, registry};
use futures::TryStreamExt;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::io::ReaderStream;

use crate::network;

pub const PORT: u16 = 5000;

pub async fn serve() -> Result<()> {
    let listener = TcpListener::bind(network::control_plane_port(PORT)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond)));
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<BoxBody<Bytes, io::Error>>> {
    let Some((digest, media_type, path)) = locate(request.uri().path()) else {
        return Ok(Response::builder().status(StatusCode::NOT_FOUND).body(BoxBody::default())?);
    };
    let file = tokio::fs::File::open(path).await?;
    let response = Response::builder()
        .header(CONTENT_TYPE, media_type)
        .header(CONTENT_LENGTH, file.metadata().await?.len())
        .header("docker-content-digest", digest.to_string());
    Ok(response
        .body(StreamBody::new(ReaderStream::with_capacity(file, 1 << 20).map_ok(Frame::data)).boxed())?)
}

/// Finds what `/v2/NAME/manifests/REFERENCE` or `/v2/NAME/blobs/DIGEST` asks for.
fn locate(path: &str) -> Option<(Digest, &'static str, PathBuf)> {
    let (rest, reference) = path.strip_prefix("/v2/")?.rsplit_once('/')?;
    let (digest, media_type) = match rest.rsplit_once('/')? {
        (_, "blobs") => (reference.parse().ok()?, "application/octet-stream"),
        (name, "manifests") => {
            let by_tag = |_| registry::resolve(&format!("{}/{name}:{reference}", registry::HOST));
            (reference.parse().or_else(by_tag).ok()?, MANIFEST_TYPE)
        }
        _ => return None,
    };
    let file = registry::blob(&digest)?;
    Some((digest, media_type, file))
}
