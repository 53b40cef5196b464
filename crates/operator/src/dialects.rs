//! Which dialects this installation serves, and where each one's clusters and their status are kept.

use ballast_api::{
    Dialect, Summary,
    kubeblocks::Cluster,
    labels,
    zalando::{Postgresql, Selection},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::json;

use crate::{
    Operator,
    api::Guarded,
    api::{self, Error},
    cache::Cache,
    watches::Caches,
};

#[derive(Clone, Copy, clap::Args)]
pub struct Dialects {
    #[arg(long, env = "BALLAST_KUBEBLOCKS", default_value_t = true, action = clap::ArgAction::Set)]
    pub kubeblocks: bool,
    #[arg(long, env = "BALLAST_ZALANDO", default_value = "off")]
    pub zalando: Zalando,
    /// The kinds of dataprotection.kubeblocks.io are installed, and Ballast's to serve.
    #[arg(long, env = "BALLAST_BACKUPS", default_value_t = false, action = clap::ArgAction::Set)]
    pub backups: bool,
    /// OpsRequest is installed, and Ballast's to serve.
    #[arg(long, env = "BALLAST_OPS_REQUESTS", default_value_t = true, action = clap::ArgAction::Set)]
    pub ops_requests: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Zalando {
    Off,
    Alone,
    /// Zalando's operator runs too, and the CRD is its own.
    Beside,
}

pub trait Served: Dialect {
    fn cache(caches: &Caches) -> &Cache<Guarded<Self>>;

    fn is_ours(_: &ObjectMeta, _: Dialects) -> bool {
        true
    }

    /// `before` is absent for a cluster that cannot be read.
    fn publish(
        operator: &Operator,
        object: &ObjectMeta,
        before: Option<&Self>,
        status: &Self::Status,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        replace_status(operator, object, before, status)
    }
}

async fn replace_status<D: Served>(
    operator: &Operator,
    object: &ObjectMeta,
    before: Option<&D>,
    status: &D::Status,
) -> Result<(), Error> {
    if before.and_then(D::stored_status) != Some(status) {
        D::cache(&operator.caches).written(&api::replace_status(&operator.client, object, status).await?);
    }
    Ok(())
}

impl Served for Cluster {
    fn cache(caches: &Caches) -> &Cache<Guarded<Self>> {
        &caches.clusters
    }
}

impl Served for Postgresql {
    fn cache(caches: &Caches) -> &Cache<Guarded<Self>> {
        &caches.postgresqls
    }

    fn is_ours(cluster: &ObjectMeta, dialects: Dialects) -> bool {
        if dialects.zalando == Zalando::Alone { Selection::Unassigned } else { Selection::OnlyAssigned }
            .covers(cluster)
    }

    /// Zalando's schema has room for its one word only, so beside its operator the rest goes into an annotation.
    async fn publish(
        operator: &Operator,
        object: &ObjectMeta,
        before: Option<&Self>,
        status: &Self::Status,
    ) -> Result<(), Error> {
        if operator.dialects.zalando == Zalando::Alone {
            return replace_status(operator, object, before, status).await;
        }
        let (client, mut object) = (&operator.client, object.clone());
        if before.and_then(Self::stored_status).is_none_or(|it| it.state != status.state) {
            let word = json!({"PostgresClusterStatus": status.state});
            object = api::replace_status::<Guarded<Self>>(client, &object, &word).await?.meta().clone();
        }
        let stored = object
            .annotations
            .as_ref()
            .and_then(|it| serde_json::from_str::<Summary>(it.get(labels::STATUS)?).ok());
        if stored.as_ref() != Some(&status.summary) {
            let text = serde_json::to_string(&status.summary).map_err(kube::Error::SerdeError)?;
            api::Handle::of::<Self>(client, &object)
                .merge_metadata(json!({"annotations": {labels::STATUS: text}}))
                .await?;
        }
        Ok(())
    }
}
