//! Writes the chart's CRDs.

use std::{fs, path::Path};

fn main() -> anyhow::Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/ballast/templates/crds");
    fs::create_dir_all(&folder)?;
    for (name, text) in ballast_api::crds::chart_templates()? {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}
