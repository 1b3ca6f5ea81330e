use crate::context::Context;
use crate::{Done, gaterookd, terminal};
use gaterook_api::{BackupView, FailureKind, show};
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the whole state to one file, encrypted with the operator passphrase. The daemon may be running
    Create { file: PathBuf },
    /// Check that a backup is whole, and say what it holds
    Verify { file: PathBuf },
    /// Replace the home with a backup, and keep the old one beside it. Stop the daemon first
    Restore { file: PathBuf },
}

impl Command {
    pub fn run(self, context: &Context) -> Done {
        context.must_own_the_store()?;
        let task = |task: &str, file: &Path| {
            let arguments = [task.as_ref(), "--".as_ref(), file.as_os_str()];
            gaterookd::task::<BackupView>(&context.home, &arguments, Some(&context.passphrase()?))
        };
        let (backup, heading) = match &self {
            Self::Create { file } => {
                (task("create-backup", file)?, format!("Wrote {}, and read it back.", file.display()))
            }
            Self::Verify { file } => (task("verify-backup", file)?, format!("{} is whole.", file.display())),
            Self::Restore { file } => {
                let home = context.home.path().display();
                if context.home.is_initialised() {
                    context.confirm(&format!("Replace {home}? Its present state will be kept beside it."))?;
                }
                (task("restore-backup", file)?, format!("Restored {home}."))
            }
        };
        context.print(&backup, |backup| {
            let (taken, connections) = (show::time(backup.created_at), show::list(&backup.connections));
            let kept =
                backup.replaced.as_ref().map(|path| format!("\nThe state that it replaced is in {}.", path.display()));
            let audit = show::verification(&backup.audit);
            format!("{heading}\nTaken {taken}, with connections: {connections}.\n{audit}{}", kept.unwrap_or_default())
        })?;
        match self {
            Self::Restore { .. } => terminal::remark(
                "Every client, bypass and waiting request has ended, and the keyring is off.\n\
                 Next: start the daemon, and add your clients again. A password that was changed since must be entered again.",
            ),
            _ if !backup.audit.ok => return Err(FailureKind::Failed.because("the audit in the backup was altered")),
            _ => {}
        }
        Ok(())
    }
}
