//! The whole state as one file, and back.

use super::{archive, stop_first, unwrap_keys};
use crate::setup::Document;
use crate::store::{self, Error, Writer};
use crate::vault::{Keys, Slot, SlotKind};
use crate::{failed, serve};
use gaterook_api::audit::{Event, Happening};
use gaterook_api::{BackupView, Failure, FailureKind, Home};
use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Manifest {
    created_at: Timestamp,
    head: String,
}

/// A backup, unpacked as a home and checked.
struct Unpacked {
    directory: TempDir,
    home: Home,
    keys: Keys,
    view: BackupView,
}

pub fn create(home: &Home, file: &Path, passphrase: &SecretString) -> Result<BackupView, Failure> {
    let cannot_write = || failed(format!("write {}", file.display()));
    if file.symlink_metadata().is_ok() {
        return Err(FailureKind::Conflict.because(format!("{} exists; choose another name", file.display())));
    }
    unwrap_keys(home, passphrase)?;
    let mut output = NamedTempFile::new_in(parent(file)?).map_err(cannot_write())?;
    // The head comes first, since the chain may be ahead of it but never behind.
    let head = [crate::audit::Chain::next_head(home), home.audit_head()];
    let manifest = Manifest { created_at: Timestamp::now(), head: head.iter().flat_map(fs::read_to_string).collect() };
    let snapshot = NamedTempFile::new_in(home.path()).map_err(failed("write in the home"))?;
    store::reader(home)?.execute("VACUUM INTO ?", [snapshot.path().to_string_lossy()]).map_err(Error::from)?;
    let manifest = serde_json::json!(manifest).to_string();
    archive::write(&mut output, passphrase, [&mut manifest.as_bytes(), &mut snapshot.as_file()])?;
    drop(snapshot);
    output.as_file().sync_all().map_err(cannot_write())?;
    // Only a file that has been read back gets the name.
    let view = Unpacked::new(output.path(), passphrase, home.path())?.view;
    output.persist_noclobber(file).map_err(|error| cannot_write()(error.error))?;
    Ok(view)
}

pub fn verify(file: &Path, passphrase: &SecretString) -> Result<BackupView, Failure> {
    Ok(Unpacked::new(file, passphrase, &std::env::temp_dir())?.view)
}

/// The new home is made whole beside the old one, and then they change places.
pub fn restore(home: &Home, file: &Path, passphrase: &SecretString) -> Result<BackupView, Failure> {
    let place = home.path().canonicalize().unwrap_or_else(|_| home.path().into());
    let is_empty = !place.exists() || place.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty && !home.store().exists() && !home.is_initialised() {
        return Err(FailureKind::Conflict.because(format!("{} is neither empty nor a Gaterook home", place.display())));
    }
    let _claim = (!is_empty).then(|| serve::claim(home)).transpose().map_err(stop_first)?;
    let beside = parent(&place)?;
    fs::create_dir_all(&beside).map_err(failed(format_args!("create {}", beside.display())))?;
    let unpacked = Unpacked::new(file, passphrase, &beside)?;
    unpacked.withdraw_authority()?;

    let Unpacked { mut directory, mut view, .. } = unpacked;
    let cannot_replace = || failed(format!("replace {}", place.display()));
    let sync = |directory: &Path| File::open(directory).and_then(|it| it.sync_all()).map_err(cannot_replace());
    sync(directory.path())?;
    if is_empty {
        fs::rename(directory.path(), &place).map_err(cannot_replace())?;
    } else {
        renameat_with(CWD, directory.path(), CWD, &place, RenameFlags::EXCHANGE)
            .map_err(|e| cannot_replace()(e.into()))?;
        directory.disable_cleanup(true);
        let kept = place.with_added_extension(format!("replaced-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S")));
        // If that name is taken, the old state stays under the one that it has.
        view.replaced = Some(fs::rename(directory.path(), &kept).map_or_else(|_| directory.path().into(), |()| kept));
    }
    sync(&beside).map(|()| view)
}

impl Unpacked {
    fn new(file: &Path, passphrase: &SecretString, within: &Path) -> Result<Self, Failure> {
        let input = File::open(file).map_err(failed(format_args!("read {}", file.display())))?;
        let cannot_unpack = || failed(format!("unpack the backup in {}", within.display()));
        let directory = TempDir::with_prefix_in("gaterook-backup-", within).map_err(cannot_unpack())?;
        let home = Home::locate(Some(directory.path()))?;
        let (mut manifest, mut database) = (Vec::new(), File::create(home.store()).map_err(cannot_unpack())?);
        archive::read(BufReader::new(input), passphrase, [&mut manifest, &mut database])?;
        database.sync_all().map_err(cannot_unpack())?;
        drop(database);
        let Manifest { created_at, head } = serde_json::from_slice(&manifest).map_err(Error::from)?;

        let (sql, keys) = (store::open(&home)?, unwrap_keys(&home, passphrase)?);
        let chain = crate::audit::Chain::new(&keys);
        let head = head.split_inclusive('\n').rfind(|head| chain.check_head(head).is_some()).unwrap_or_default();
        fs::write(home.audit_head(), head).map_err(cannot_unpack())?;
        let soundness: String =
            sql.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)).map_err(Error::from)?;
        if soundness != "ok" {
            return Err(Error::Damaged(soundness).into());
        }
        let audit = crate::audit::inspect(&sql, &keys, chain.read_head(&home))?.verification;
        let Document { config, secrets, .. } = Document::load(&sql, &keys)?;
        secrets.iter().try_for_each(|(name, secret)| secret.open(name, &keys).map(drop))?;
        let view =
            BackupView { created_at, connections: config.connections.into_keys().collect(), audit, replaced: None };
        Ok(Self { directory, home, keys, view })
    }

    fn withdraw_authority(&self) -> Result<(), Failure> {
        let detail = Some(format!("the backup of {:.0}", self.view.created_at));
        let (mut writer, before, _) =
            Writer::resume(&self.home, &self.keys, Event::Daemon { what: Happening::Restored, detail })?;
        let generation = before.generation + 1;
        let mut after = Document { generation, revision: generation, ..before.clone() };
        after.withdraw_authority();
        writer.transact(|tx| {
            Slot::remove(tx.sql, SlotKind::Keyring)?;
            store::drop_unfinished(tx, &self.keys)?;
            after.save(tx.sql, &self.keys)?;
            tx.record(None, Event::Setup { generation, changes: after.changes_since(&before) })
        })?;
        Ok(writer.settle_head()?)
    }
}

fn parent(path: &Path) -> Result<PathBuf, Failure> {
    std::path::absolute(path).map(|path| path.with_file_name("")).map_err(failed("find the working directory"))
}
