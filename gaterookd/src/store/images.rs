//! The images from which changes are undone, sealed.

use super::Error;
use crate::vault::Keys;
use gaterook_api::CallId;
use gaterook_core::{Image, ImageState, Request};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

/// Sealed before the store's one writer is taken up with it.
pub fn seal(keys: &Keys, id: CallId, image: &[u8]) -> Vec<u8> {
    keys.seal(&format!("image {id}"), image)
}

pub fn keep(sql: &Connection, keys: &Keys, of: &Request, sealed: &[u8]) -> Result<(), Error> {
    sql.execute("INSERT INTO image_bytes (id, sealed) VALUES (?, ?)", params![of.id.to_string(), sealed])?;
    save(sql, keys, of, ImageState::Prepared)
}

pub fn find(sql: &Connection, keys: &Keys, id: CallId) -> Result<Option<Image>, Error> {
    let Some((of, state)) = heading(sql, keys, id)? else { return Ok(None) };
    let sealed =
        sql.query_row("SELECT sealed FROM image_bytes WHERE id = ?", [id.to_string()], |row| row.get::<_, Vec<u8>>(0));
    Ok(sealed.optional()?.and_then(|sealed| keys.open(&format!("image {id}"), &sealed)).map(|bytes| Image {
        of,
        state,
        bytes: bytes.to_vec(),
    }))
}

/// False if there is no such image in the state `from`.
pub fn advance(sql: &Connection, keys: &Keys, (id, from, to): (CallId, ImageState, ImageState)) -> Result<bool, Error> {
    match heading(sql, keys, id)? {
        Some((of, state)) if state == from => save(sql, keys, &of, to).map(|()| true),
        _ => Ok(false),
    }
}

pub fn forget(sql: &Connection, now: Timestamp) -> Result<(), Error> {
    sql.execute("DELETE FROM images WHERE keep_until <= ?", [now.as_millisecond()])?;
    sql.execute("DELETE FROM image_bytes WHERE id NOT IN (SELECT id FROM images)", [])?;
    Ok(())
}

pub fn reseal(sql: &Connection, old: &Keys, new: &Keys) -> Result<(), Error> {
    let ids: Vec<String> =
        sql.prepare("SELECT id FROM images")?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for id in ids.iter().filter_map(|id| id.parse().ok()) {
        let Some(Image { of, state, bytes }) = find(sql, old, id)? else { continue };
        sql.execute("UPDATE image_bytes SET sealed = ? WHERE id = ?", (seal(new, id, &bytes), id.to_string()))?;
        save(sql, new, &of, state)?;
    }
    Ok(())
}

/// The state is bound in, so that editing its column cannot bring an image back.
fn context(id: CallId, state: ImageState) -> String {
    format!("image of {id} {state}")
}

fn save(sql: &Connection, keys: &Keys, of: &Request, state: ImageState) -> Result<(), Error> {
    let (until, sealed) = (
        of.undo_until.map_or(0, Timestamp::as_millisecond),
        keys.seal(&context(of.id, state), &serde_json::to_vec(of)?),
    );
    let row = params![of.id.to_string(), state.as_str(), until, sealed];
    Ok(sql.execute("REPLACE INTO images (id, state, keep_until, request) VALUES (?, ?, ?, ?)", row).map(drop)?)
}

fn heading(sql: &Connection, keys: &Keys, id: CallId) -> Result<Option<(Request, ImageState)>, Error> {
    let row = sql.query_row("SELECT state, request FROM images WHERE id = ?", [id.to_string()], |row| {
        <(String, Vec<u8>)>::try_from(row)
    });
    let open = |(state, sealed): (String, Vec<u8>)| {
        let state = state.parse().ok()?;
        Some((serde_json::from_slice(&keys.open(&context(id, state), &sealed)?).ok()?, state))
    };
    Ok(row.optional()?.and_then(open))
}
