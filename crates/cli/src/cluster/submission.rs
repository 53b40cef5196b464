//! Creating an object, or only showing it.

use anyhow::Result;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
};

use crate::{
    output::{self, Data},
    session::{Namespaced, Session, call},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

/// For the commands that create an object.
#[derive(clap::Args)]
pub struct Submission {
    /// Print the object instead of creating it; with server, have the API server check it first
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "client")]
    pub dry_run: DryRun,
    /// Print the object, as json or yaml
    #[arg(short, long)]
    output: Option<Data>,
    /// Show progress and the current blocker until it is done
    #[arg(long)]
    pub wait: bool,
    /// Stop waiting after this long, such as 10m; the work goes on
    #[arg(long, requires = "wait")]
    pub timeout: Option<jiff::SignedDuration>,
}

impl Submission {
    /// Returns the name that the object got, unless this is a dry run.
    pub async fn submit<K>(&self, session: Option<&Session>, object: &K) -> Result<Option<String>>
    where
        K: Namespaced + serde::Serialize,
    {
        self.submit_as(session, &ApiResource::erase::<K>(&()), object).await
    }

    pub async fn submit_as(
        &self,
        session: Option<&Session>,
        kind: &ApiResource,
        object: &impl serde::Serialize,
    ) -> Result<Option<String>> {
        // Without the nulls of unset fields, so that the stored object is what a person would write.
        let mut object: DynamicObject = serde_json::from_value(ballast_api::without_nulls(object))?;
        if let Some(session) = session.filter(|_| self.dry_run != DryRun::Client) {
            let api = kube::Api::namespaced_with(session.client.clone(), &session.namespace, kind);
            let options = PostParams {
                dry_run: self.dry_run == DryRun::Server,
                field_manager: Some("ballast-cli".into()),
            };
            object = call(api.create(&options, &object)).await?;
            object.managed_fields_mut().clear();
        }
        let is_real = self.dry_run == DryRun::None;
        match self.output.or((!is_real).then_some(Data::Yaml)) {
            Some(data) => output::print(data.text(&object)?)?,
            None => output::print(format_args!("{} {} created\n", kind.kind, object.name_any()))?,
        }
        Ok(is_real.then(|| object.name_any()))
    }
}
