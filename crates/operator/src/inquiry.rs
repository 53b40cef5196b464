//! Fetches the evidence that no watch brings.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use ballast_model::protocol::{HEALTH_PORT, LinkFailure, VITALS_PATH, Vitals};
use ballast_plan::group::{Inquiry, Note};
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
    pub async fn gather(client: &Client, namespace: &str, inquiries: Vec<Inquiry>) -> Self {
        let mut found = Self::default();
        for inquiry in inquiries {
            match inquiry {
                Inquiry::Note(uid) => {
                    found.notes.extend(events::latest_note(client, namespace, &uid).await.map(|it| (uid, it)))
                }
                Inquiry::Agent { uid, address } => {
                    let vitals = timeout(AGENT_DEADLINE, vitals(address)).await.ok().and_then(Result::ok);
                    found.link_failures.extend(vitals.and_then(|it| it.link_failure).map(|it| (uid, it)));
                }
                Inquiry::LastLines { uid, pod, container } => {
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

    pub fn keep_only(&mut self, inquiries: &[Inquiry]) {
        self.notes
            .retain(|known, _| inquiries.iter().any(|it| matches!(it, Inquiry::Note(uid) if uid == known)));
        self.link_failures.retain(|known, _| {
            inquiries.iter().any(|it| matches!(it, Inquiry::Agent { uid, .. } if uid == known))
        });
        self.last_lines.retain(|known, _| {
            inquiries.iter().any(|it| matches!(it, Inquiry::LastLines { uid, .. } if uid == known))
        });
    }
}

/// The answer is not authenticated, so it only ever serves to explain.
async fn vitals(address: IpAddr) -> anyhow::Result<Vitals> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect((address, HEALTH_PORT)).await?)).await?;
    let ask = async move {
        let response = sender.send_request(Request::get(VITALS_PATH).body(Empty::<Bytes>::new())?).await?;
        let body = Limited::new(response.into_body(), MOST_BYTES.into())
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    tokio::join!(ask, connection).0
}
