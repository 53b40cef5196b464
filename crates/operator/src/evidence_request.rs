//! Fetches the evidence that no watch brings.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use ballast_model::pod::HEALTH_PORT;
use ballast_plan::group::{EvidenceRequest, Note};
use ballast_protocol::messages::{DIAGNOSTICS_PATH, Diagnostics, LinkFailure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};
use tokio::{net::TcpStream, time::timeout};

use crate::{api::call, events};

const AGENT_DEADLINE: Duration = Duration::from_secs(1);
const MOST_BYTES: u16 = 4096;
const LAST_LINES: i64 = 6;

/// Each by the UID of the object that it is about.
#[derive(Clone, Default, PartialEq)]
pub struct Evidence {
    pub notes: BTreeMap<String, Note>,
    pub link_failures: BTreeMap<String, LinkFailure>,
    pub last_lines: BTreeMap<String, String>,
}

impl Evidence {
    pub async fn gather(client: &Client, namespace: &str, evidence_requests: Vec<EvidenceRequest>) -> Self {
        let mut found = Self::default();
        for evidence_request in evidence_requests {
            match evidence_request {
                EvidenceRequest::Note(uid) => {
                    found.notes.extend(events::latest_note(client, namespace, &uid).await.map(|it| (uid, it)))
                }
                EvidenceRequest::Agent { uid, address } => {
                    let diagnostics =
                        timeout(AGENT_DEADLINE, diagnostics(address)).await.ok().and_then(Result::ok);
                    found
                        .link_failures
                        .extend(diagnostics.and_then(|it| it.link_failure).map(|it| (uid, it)));
                }
                EvidenceRequest::LastLines { uid, pod, container } => {
                    let tail = LogParams {
                        container: Some(container),
                        tail_lines: Some(LAST_LINES),
                        limit_bytes: Some(MOST_BYTES.into()),
                        ..LogParams::default()
                    };
                    let lines =
                        call(Api::<Pod>::namespaced(client.clone(), namespace).logs(&pod, &tail)).await;
                    found.last_lines.extend(lines.ok().map(|it| (uid, it)));
                }
            }
        }
        found
    }

    /// What could not be fetched this time stays as it was.
    pub fn update(&mut self, newer: Self) {
        self.notes.extend(newer.notes);
        self.link_failures.extend(newer.link_failures);
        self.last_lines.extend(newer.last_lines);
    }

    pub fn keep_only(&mut self, evidence_requests: &[EvidenceRequest]) {
        self.notes.retain(|known, _| {
            evidence_requests.iter().any(|it| matches!(it, EvidenceRequest::Note(uid) if uid == known))
        });
        self.link_failures.retain(|known, _| {
            evidence_requests
                .iter()
                .any(|it| matches!(it, EvidenceRequest::Agent { uid, .. } if uid == known))
        });
        self.last_lines.retain(|known, _| {
            evidence_requests
                .iter()
                .any(|it| matches!(it, EvidenceRequest::LastLines { uid, .. } if uid == known))
        });
    }
}

/// The answer is not authenticated, so it only ever serves to explain.
async fn diagnostics(address: IpAddr) -> anyhow::Result<Diagnostics> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect((address, HEALTH_PORT)).await?)).await?;
    let ask = async move {
        let response =
            sender.send_request(Request::get(DIAGNOSTICS_PATH).body(Empty::<Bytes>::new())?).await?;
        let body = Limited::new(response.into_body(), MOST_BYTES.into())
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    tokio::join!(ask, connection).0
}
