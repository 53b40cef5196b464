//! Sending and receiving messages on one connection.

use std::{marker::PhantomData, time::Duration};

use ballast_model::limits::MAX_MESSAGE_BYTES;
use futures::{SinkExt, StreamExt};
use rustls::{client::verify_server_name, pki_types::CertificateDer, server::ParsedCertificate};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsStream;
use tokio_util::{
    bytes::Bytes,
    codec::{Framed, LengthDelimitedCodec},
};

use crate::{Error, Peer, Purpose, identity::owner_of};

/// An operator holds thousands of these, and most messages are a few bytes.
const FIRST_BUFFER: usize = 512;
const SEND: Duration = Duration::from_secs(5);
/// For each frame of contents. Either end may be at its CPU limit.
const FLOW: Duration = Duration::from_secs(30);

/// A connection that sends `Out` and receives `In`.
pub struct Wire<Out, In> {
    /// Boxed, because each future that a connection passes through would have room for it.
    frames: Box<Framed<TlsStream<TcpStream>, LengthDelimitedCodec>>,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out, In> Wire<Out, In> {
    pub(crate) fn new(stream: TlsStream<TcpStream>) -> Self {
        let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_codec();
        Self { frames: Box::new(Framed::with_capacity(stream, codec, FIRST_BUFFER)), messages: PhantomData }
    }

    /// For after an introduction, when other messages follow.
    pub fn then<NextOut, NextIn>(self) -> Wire<NextOut, NextIn> {
        Wire { frames: self.frames, messages: PhantomData }
    }

    /// Any bytes, in as many frames as they take, and then an empty one.
    pub async fn send_contents(&mut self, mut contents: Bytes) -> Result<(), Error> {
        while !contents.is_empty() {
            let frame = contents.split_to(contents.len().min(MAX_MESSAGE_BYTES));
            timeout(FLOW, self.frames.send(frame)).await??;
        }
        Ok(timeout(FLOW, self.frames.send(Bytes::new())).await??)
    }

    pub async fn receive_contents(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut contents = Vec::new();
        loop {
            match timeout(FLOW, self.frames.next()).await?.ok_or(Error::Closed)?? {
                frame if frame.is_empty() => return Ok(contents),
                frame if contents.len() + frame.len() > limit => return Err(Error::TooLarge(limit)),
                frame => contents.extend_from_slice(&frame),
            }
        }
    }

    pub fn check_peer(&self, peer: Peer) -> Result<(), Error> {
        let certificate = self.peer_certificate().ok_or(rustls::Error::NoCertificatesPresented)?;
        Ok(verify_server_name(&ParsedCertificate::try_from(certificate)?, &peer.server_name()?)?)
    }

    /// The UID of the cluster that the other end's certificate was issued for.
    pub fn peer_owner(&self) -> Option<String> {
        owner_of(self.peer_certificate()?)
    }

    /// Fails if the other end is known to belong to another cluster than this one.
    pub fn check_owner(&self, uid: Option<&str>) -> Result<(), Error> {
        match (self.peer_owner(), uid) {
            (Some(theirs), Some(ours)) if theirs != ours => Err(Error::Namesake),
            _ => Ok(()),
        }
    }

    pub fn purpose(&self) -> Purpose {
        match self.frames.get_ref().get_ref().1.alpn_protocol() {
            Some(Purpose::LOG_PROTOCOL) => Purpose::Log,
            _ => Purpose::Usual,
        }
    }

    fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.frames.get_ref().get_ref().1.peer_certificates()?.first()
    }
}

impl<Out: Serialize, In: DeserializeOwned> Wire<Out, In> {
    /// A message that is too large is not sent, and the connection stays usable.
    pub async fn send(&mut self, message: &Out) -> Result<(), Error> {
        let bytes = serde_json::to_vec(message).map_err(std::io::Error::other)?;
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Error::MessageTooLarge(bytes.len()));
        }
        Ok(timeout(SEND, self.frames.send(Bytes::from(bytes))).await??)
    }

    /// Waits without limit, and loses nothing if it is cancelled.
    pub async fn receive(&mut self) -> Result<In, Error> {
        let frame = self.frames.next().await.ok_or(Error::Closed)??;
        serde_json::from_slice(&frame).map_err(|error| Error::Malformed(error.column()))
    }

    pub async fn receive_within(&mut self, limit: Duration) -> Result<In, Error> {
        timeout(limit, self.receive()).await?
    }
}
