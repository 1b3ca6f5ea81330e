//! Keys. The master key is stored only wrapped, in slots, and every other key is derived from it.

mod doorman;
mod keyring;
mod slot;

pub use doorman::Doorman;
pub use slot::{Slot, SlotKind, new_recovery_code};

use gaterook_core::random;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use zeroize::Zeroizing;

pub type Key = Zeroizing<[u8; 32]>;

pub struct Keys {
    master: Key,
}

/// What a derived key is for. The labels are part of the stored format.
#[derive(Clone, Copy)]
pub enum Purpose {
    Audit,
    Head,
    Setup,
    Tags,
    Wrapping,
}

impl Keys {
    pub fn generate() -> Self {
        Self { master: random().into() }
    }

    pub fn signing(&self, purpose: Purpose) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &*self.derive(purpose))
    }

    pub fn for_tags(&self) -> [u8; 16] {
        let key = self.derive(Purpose::Tags);
        std::array::from_fn(|i| key[i])
    }

    /// Encrypts under a new data key, and wraps that. It opens only with the same `context`.
    pub fn seal(&self, context: &str, plain: &[u8]) -> Vec<u8> {
        let data_key = Key::from(random());
        [encrypt(&self.derive(Purpose::Wrapping), context, &*data_key), encrypt(&data_key, context, plain)].concat()
    }

    pub fn open(&self, context: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (wrapped, data) = sealed.split_at_checked(NONCE_LEN + 32 + AES_256_GCM.tag_len())?;
        decrypt(&decrypt_key(&self.derive(Purpose::Wrapping), context, wrapped)?, context, data)
    }

    pub fn derive(&self, purpose: Purpose) -> Key {
        let label = match purpose {
            Purpose::Audit => "gaterook audit",
            Purpose::Head => "gaterook audit head",
            Purpose::Setup => "gaterook set-up",
            Purpose::Tags => "gaterook tags",
            Purpose::Wrapping => "gaterook key wrapping",
        };
        let mut key = Key::default();
        key.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &*self.master), label.as_bytes()).as_ref());
        key
    }
}

fn cipher(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &**key).expect("the key has the cipher's length"))
}

/// A random nonce, then the ciphertext and its tag.
fn encrypt(key: &Key, context: &str, plain: &[u8]) -> Vec<u8> {
    let nonce: [u8; NONCE_LEN] = random();
    let mut sealed = [&nonce, plain].concat();
    let tag = cipher(key)
        .seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut sealed[NONCE_LEN..])
        .expect("nothing stored nears the cipher's limit");
    sealed.extend(tag.as_ref());
    sealed
}

fn decrypt(key: &Key, context: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (nonce, data) = sealed.split_first_chunk()?;
    let mut data = Zeroizing::new(data.to_vec());
    let length =
        cipher(key).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), &mut data).ok()?.len();
    data.truncate(length);
    Some(data)
}

fn decrypt_key(key: &Key, context: &str, sealed: &[u8]) -> Option<Key> {
    <[u8; 32]>::try_from(decrypt(key, context, sealed)?.as_slice()).ok().map(Key::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_data_opens_only_whole_in_its_context_and_with_its_key() {
        let keys = Keys::generate();
        let sealed = keys.seal("secret shop 1", b"hunter2");
        assert_eq!(keys.open("secret shop 1", &sealed).unwrap().as_slice(), b"hunter2");
        assert!(keys.open("secret shop 2", &sealed).is_none());
        assert!(Keys::generate().open("secret shop 1", &sealed).is_none());
        for i in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[i] ^= 1;
            assert!(
                keys.open("secret shop 1", &flipped).is_none() && keys.open("secret shop 1", &sealed[..i]).is_none()
            );
        }
    }
}
