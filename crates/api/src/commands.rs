//! The commands of remedies that depend on a cluster's dialect.

use ballast_model::{Blocker, Code, Commands};

use crate::{Dialect, labels};

pub fn commands<D: Dialect>(namespace: &str, name: &str) -> Commands {
    Commands {
        namespace: namespace.into(),
        name: name.into(),
        resource: format!("{}.{}/{name}", D::plural(&()), D::group(&())),
        title: format!("{}{name}", D::NAME_PREFIX),
    }
}

/// Gives a blocker its command, where that follows from no more than its code and its object.
pub(crate) fn complete(commands: &Commands, blocker: Blocker) -> Blocker {
    let command = match blocker.code {
        _ if !blocker.has_usual_remedy() => return blocker,
        Code::Paused => commands.annotate(format_args!("{}-", labels::PAUSED)),
        Code::MoveInChecked => commands.annotate(format_args!("{}=true", labels::MOVE_IN)),
        Code::DeletionProtected => commands.kubectl(format_args!(
            r#"patch {} --type=merge -p '{{"spec":{{"terminationPolicy":"Delete"}}}}'"#,
            commands.resource
        )),
        Code::ForeignObject if blocker.object.starts_with("Pod/") => {
            return blocker
                .with_remedy("Stop whatever runs this pod, and delete it. A pod cannot be handed over.");
        }
        Code::ForeignObject => {
            let label = format!("{}={}", labels::OWNER, labels::RELEASED);
            commands.kubectl(format_args!("label {} {label}", blocker.object.to_lowercase()))
        }
        _ => return blocker,
    };
    blocker.with_command(command)
}
