//! Runs actions as the operator last described them, and puts their failures into words that hold no secret.

use std::{collections::BTreeSet, env, sync::Arc, time::Duration};

use ballast_model::{
    Password,
    addon::{Action, AddOnInputs, Hook, MASK},
};
use tokio::sync::watch;

use super::run::{self, Call, Ending, Termination};

const COMMAND_CHARS: usize = 120;
const LINES: usize = 6;
/// The lines share these, since a log in JSON may say all in a single long one.
const QUOTED_CHARS: usize = 1200;

#[derive(Clone, Default, PartialEq)]
pub struct ActionInputs {
    pub addon_inputs: Arc<AddOnInputs>,
    /// Every password that this agent has known.
    pub passwords: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Executor(pub watch::Receiver<ActionInputs>);

#[derive(Clone, Debug, PartialEq)]
pub struct ActionError {
    pub termination: Termination,
    pub evidence: String,
}

impl ActionInputs {
    pub fn env(&self) -> impl Iterator<Item = (String, Password)> {
        let texts = self
            .addon_inputs
            .program
            .variables
            .iter()
            .map(|(name, text)| (name.clone(), Password::new(text)));
        texts.chain(self.addon_inputs.variables.clone())
    }

    pub fn masked(&self, text: &str) -> String {
        let of_pod = self.addon_inputs.program.secrets.iter().filter_map(|name| env::var(name).ok());
        // Output is quoted by the line, and so may hold only a part of a secret that has several.
        let mut secrets: Vec<String> = of_pod
            .chain(self.passwords.clone())
            .flat_map(|it| it.lines().map(str::trim).map(String::from).collect::<Vec<_>>())
            .collect();
        secrets.sort_by_key(|it| std::cmp::Reverse(it.len()));
        secrets
            .iter()
            .filter(|it| !it.is_empty())
            .fold(text.into(), |text, secret| text.replace(secret, MASK))
    }

    pub fn last_lines(&self, text: &str) -> String {
        let masked = self.masked(text);
        let lines: Vec<&str> = masked.lines().filter(|it| !it.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(LINES)..];
        last.iter().map(|it| shortened(it, QUOTED_CHARS / last.len())).collect::<Vec<_>>().join("\n")
    }

    fn evidence(&self, action: &Action, how: &str, ending: &Ending) -> String {
        let command = self.masked(&action.command.join(" ")).split_whitespace().collect::<Vec<_>>().join(" ");
        let lines = self.last_lines(&[ending.output.as_str(), &ending.errors].join("\n"));
        format!("`{}` {how}\n{lines}", shortened(&command, COMMAND_CHARS)).trim_end().into()
    }
}

fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

impl Executor {
    pub fn action(&self, hook: Hook) -> Option<Action> {
        self.0.borrow().addon_inputs.program.actions.get(&hook).cloned()
    }

    /// `check` may still find fault with what it printed. A hook that has no action succeeds.
    pub async fn perform(
        &self,
        hook: Hook,
        variables: Vec<(String, Password)>,
        check: impl Fn(&str) -> Option<String>,
    ) -> Result<Ending, ActionError> {
        let (inputs, Some(action)) = (self.0.borrow().clone(), self.action(hook)) else {
            return Ok(Ending::default());
        };
        let own = action.env.iter().map(|(name, text)| (name.clone(), Password::new(text)));
        let call = Call {
            command: action.command.clone(),
            env: inputs.env().chain(own).chain(variables).collect(),
            timeout: Duration::from_secs(action.timeout_seconds.into()),
        };
        let ending = run::run(&call, action.helper.as_deref()).await;
        let termination = match &ending.termination {
            Termination::Succeeded => {
                check(&ending.output).map_or(Termination::Succeeded, Termination::Impossible)
            }
            other => other.clone(),
        };
        match &termination {
            Termination::Succeeded => Ok(ending),
            Termination::Failed(how) | Termination::Impossible(how) => {
                Err(ActionError { evidence: inputs.evidence(&action, how, &ending), termination })
            }
        }
    }

    /// A mended definition ends the pause.
    pub async fn pause(&mut self, length: Duration) {
        let program = self.0.borrow().addon_inputs.program.clone();
        let _ = tokio::time::timeout(length, async {
            self.0.wait_for(|it| it.addon_inputs.program != program).await.is_ok()
        })
        .await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_quoted() {
        let inputs = ActionInputs {
            passwords: ["s3cret".into(), "s3cret-longer".into(), "first\nsecond".into()].into(),
            ..ActionInputs::default()
        };
        let action = Action { command: vec!["login".into(), "s3cret".into()], ..Action::default() };
        let errors = format!("{}s3cret-longer\nsecond\n", "x".repeat(QUOTED_CHARS / 2 - 3));
        let evidence =
            inputs.evidence(&action, "exited with code 1", &Ending { errors, ..Ending::default() });
        assert_eq!(
            evidence,
            format!(
                "`login <hidden>` exited with code 1\n{}<hi…\n<hidden>",
                "x".repeat(QUOTED_CHARS / 2 - 3)
            )
        );
    }
}
