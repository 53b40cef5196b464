//! What a primary can say about an upgrade that has not been asked for. It changes nothing.

use std::path::Path;

use ballast_model::{UpgradePreview, UpgradeStrategy};

use super::check;
use crate::{
    StepResult,
    postgresql::{accounts::AGENT, import, layout::SOCKET_DIR, session::Session},
};

pub async fn preview(strategy: UpgradeStrategy, volume: &Path) -> StepResult<UpgradePreview> {
    let session = Session::local(AGENT).await?;
    let checks = match strategy {
        UpgradeStrategy::InPlace => check::without_new_image(&session, volume).await?,
        UpgradeStrategy::Online => import::before_online_upgrade().await?,
    };
    let mut preview = UpgradePreview { checks, ..UpgradePreview::default() };
    for database in session.databases().await? {
        let session = Session::at(SOCKET_DIR.as_ref(), AGENT, &database).await?;
        preview.databases += 1;
        preview.relations += session
            .value::<i64>("SELECT count(*) FROM pg_class WHERE oid >= 16384", &[])
            .await?
            .unsigned_abs();
    }
    Ok(preview)
}
