//! A backup's file. docs/operations.md gives the format.

use crate::vault::{Keys, Slot, SlotKind};
use gaterook_api::{Failure, FailureKind};
use gaterook_core::sha256;
use secrecy::SecretString;
use std::io::{self, BufRead, Read, Write};

const MAGIC: &str = "gaterook backup ";
const VERSION: &str = "1";
const CHUNK: usize = 1 << 20;
/// More than sealing adds to a chunk.
const OVERHEAD: usize = 128;

/// Seals each chunk for its place in this very file.
struct Sequence {
    keys: Keys,
    heading: String,
    chunks: u64,
}

impl Sequence {
    fn new(keys: Keys, heading: &[u8]) -> Self {
        Self { keys, heading: sha256(heading), chunks: 0 }
    }

    fn next(&mut self) -> String {
        self.chunks += 1;
        format!("backup {} {}", self.heading, self.chunks)
    }
}

pub fn write(to: &mut impl Write, passphrase: &SecretString, parts: [&mut dyn Read; 2]) -> Result<(), Failure> {
    let keys = Keys::generate();
    let heading =
        format!("{MAGIC}{VERSION}\n{}\n", serde_json::json!(Slot::wrap(SlotKind::Passphrase, passphrase, &keys)?));
    let mut sequence = Sequence::new(keys, heading.as_bytes());
    let write = || {
        to.write_all(heading.as_bytes())?;
        for part in parts {
            // An empty chunk ends a part.
            loop {
                let mut chunk = Vec::new();
                part.take(CHUNK as u64).read_to_end(&mut chunk)?;
                let context = sequence.next();
                let sealed = sequence.keys.seal(&context, &chunk);
                to.write_all(&[&(sealed.len() as u32).to_be_bytes(), sealed.as_slice()].concat())?;
                if chunk.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    };
    write().map_err(crate::failed("write the backup"))
}

pub fn read(mut from: impl BufRead, passphrase: &SecretString, parts: [&mut dyn Write; 2]) -> Result<(), Failure> {
    let invalid = |why| FailureKind::Invalid.because(why);
    let altered = || invalid("the backup was altered or damaged");
    let unreadable = |cause: io::Error| match cause.kind() {
        io::ErrorKind::UnexpectedEof => invalid("the backup is cut short"),
        _ => crate::failed("read the backup")(cause),
    };
    let mut line = || {
        let mut line = Vec::new();
        (&mut from).take(1024).read_until(b'\n', &mut line).map(|_| line).map_err(unreadable)
    };
    let (first, slot) = (line()?, line()?);
    match first.strip_prefix(MAGIC.as_bytes()).map(<[u8]>::trim_ascii) {
        None => return Err(invalid("it is not a Gaterook backup")),
        Some(version) if version != VERSION.as_bytes() => {
            return Err(invalid("a newer Gaterook wrote it, or it is damaged"));
        }
        Some(_) => {}
    }
    let keys = serde_json::from_slice::<Slot>(&slot).map_err(|_| altered())?.open(passphrase).map_err(|failure| {
        failure.kind.because("the passphrase is not the one that the backup was made with, or the file is damaged")
    })?;
    let mut sequence = Sequence::new(keys, &[first, slot].concat());
    for part in parts {
        loop {
            let mut length = [0; 4];
            from.read_exact(&mut length).map_err(unreadable)?;
            let length = Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= CHUNK + OVERHEAD);
            let (mut sealed, context) = (vec![0; length.ok_or_else(altered)?], sequence.next());
            from.read_exact(&mut sealed).map_err(unreadable)?;
            match sequence.keys.open(&context, &sealed).ok_or_else(altered)?.as_slice() {
                [] => break,
                chunk => part.write_all(chunk).map_err(crate::failed("unpack the backup"))?,
            }
        }
    }
    if from.fill_buf().map_err(unreadable)?.is_empty() { Ok(()) } else { Err(altered()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};
    use std::sync::LazyLock;

    static BACKUPS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| [(); 2].map(|()| packed(b"manifest", b"store")));

    fn packed(mut first: &[u8], mut second: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        write(&mut file, &"passphrase".into(), [&mut first, &mut second]).unwrap();
        file
    }

    fn unpacked(file: &[u8]) -> Result<[Vec<u8>; 2], Failure> {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        read(file, &"passphrase".into(), [&mut first, &mut second]).map(|()| [first, second])
    }

    /// Its two lines, and then its chunks.
    fn pieces(file: &[u8]) -> Vec<Vec<u8>> {
        let mut pieces: Vec<_> = file.split_inclusive(|byte| *byte == b'\n').take(2).map(Vec::from).collect();
        let mut rest = &file[pieces.concat().len()..];
        while let Some(length) = rest.first_chunk() {
            pieces.push(rest.split_off(..4 + u32::from_be_bytes(*length) as usize).unwrap().into());
        }
        pieces
    }

    #[test]
    fn parts_come_back_whole_on_either_side_of_a_chunks_end() {
        for lengths in [[0, CHUNK], [CHUNK - 1, CHUNK + 1]] {
            let parts = lengths.map(|length| (0..length).map(|i| (i % 251) as u8).collect::<Vec<_>>());
            assert!(unpacked(&packed(&parts[0], &parts[1])).unwrap() == parts);
        }
    }

    proptest! {
        // Few, as each case stretches the passphrase.
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_damage_is_refused(damage in 0..8, piece: Index, place: Index, bits in 1..=u8::MAX) {
            let [mut own, other] = BACKUPS.each_ref().map(|file| pieces(file));
            // Every backup has the same first line.
            let i = 1 + piece.index(own.len() - 1);
            let at = place.index(own[i].len());
            match damage {
                0 => own[i][at] ^= bits,
                1 => own[i].insert(at, bits),
                2 => _ = own[i].remove(at),
                3 => own.truncate(i),
                4 => _ = own.remove(i),
                5 => own.insert(i, own[i].clone()),
                6 => own.swap(i - 1, i),
                _ => own[i].clone_from(&other[i]),
            }
            prop_assert!(unpacked(&own.concat()).is_err());
        }
    }
}
