//! Files that hold a stored secret. This process reads them and the daemon compares, so no secret leaves it.

use super::{Check, Report};
use crate::Done;
use crate::context::Context;
use gaterook_api::routes::FindSecrets;
use gaterook_api::{Sighting, show};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Two of these fit in a request, however JSON spells them.
const PIECE: usize = 256 << 10;
/// So that a secret on a border is whole in one piece.
const OVERLAP: usize = 16 << 10;

#[derive(Default)]
struct Batch {
    /// Each piece's file, and the number of lines before it.
    places: Vec<(PathBuf, usize)>,
    texts: Vec<String>,
    bytes: usize,
    told: BTreeSet<(PathBuf, gaterook_config::Name)>,
}

pub fn check(report: &mut Report, context: &Context, folder: &Path) -> Done {
    let (mut batch, mut binary, mut unreadable, mut linked) = (Batch::default(), 0, 0, 0);
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let Ok(entry) = entry.inspect_err(|_| unreadable += 1) else { continue };
        if !entry.path().is_file() {
            linked += usize::from(entry.depth() > 0 && entry.path_is_symlink() && entry.path().is_dir());
            continue;
        }
        let Ok(mut file) = File::open(entry.path()).inspect_err(|_| unreadable += 1) else { continue };
        let (mut piece, mut lines) = (Vec::new(), 0);
        loop {
            let room = PIECE - piece.len();
            let Ok(read) = (&mut file).take(room as u64).read_to_end(&mut piece).inspect_err(|_| unreadable += 1)
            else {
                break;
            };
            if room == PIECE && piece.iter().take(1024).any(|byte| *byte == 0) {
                binary += 1;
                break;
            }
            batch.places.push((entry.path().into(), lines));
            batch.texts.push(String::from_utf8_lossy(&piece).into());
            batch.bytes += piece.len() + 1;
            if batch.bytes >= PIECE {
                batch.send(report, context)?;
            }
            if read < room {
                break;
            }
            lines += piece.drain(..PIECE - OVERLAP).filter(|byte| *byte == b'\n').count();
        }
    }
    for (number, what) in [(binary, "binary file"), (unreadable, "unreadable file"), (linked, "linked folder")]
        .into_iter()
        .filter(|(number, _)| *number > 0)
    {
        report.unchecked.push(format!("{} in {}", show::count(number, what), folder.display()));
    }
    batch.send(report, context)
}

impl Batch {
    fn send(&mut self, report: &mut Report, context: &Context) -> Done {
        for Sighting { secret, text, line } in context.call(&FindSecrets { texts: std::mem::take(&mut self.texts) })? {
            if let Some((file, before)) = self.places.get(text)
                && self.told.insert((file.clone(), secret.clone()))
            {
                let problem =
                    format!("{}, line {}, holds a copy of secret `{secret}`.", file.display(), before + line + 1);
                let fix = "take it out, and change the password, as with `gaterook connection rotate-password`";
                report.found(Check::CopiedSecret, problem, fix);
            }
        }
        (self.places, self.bytes) = (Vec::new(), 0);
        Ok(())
    }
}
