//! Image digests, written `sha256:HEX` or `sha512:HEX`.

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use std::{fmt, io};

const ALGORITHMS: [(&str, &Algorithm); 2] = [("sha256", &SHA256), ("sha512", &SHA512)];

#[derive(Debug, PartialEq, Eq)]
pub struct BadDigest;

impl fmt::Display for BadDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a checksum is `sha256:` and 64 hex digits, or `sha512:` and 128")
    }
}

impl std::error::Error for BadDigest {}

/// The one spelling of a digest. Letter case is free, and the length alone may say which algorithm it is.
pub fn normalise_digest(text: &str) -> Result<String, BadDigest> {
    let text = text.to_ascii_lowercase();
    let (given, digits) = text.split_once(':').unwrap_or(("", &text));
    let (given, digits) = (given.trim(), digits.trim());
    let length = hex::decode(digits).map_err(|_| BadDigest)?.len();
    ALGORITHMS
        .iter()
        .find(|(name, algorithm)| algorithm.output_len() == length && (given.is_empty() || given == *name))
        .map(|(name, _)| format!("{name}:{digits}"))
        .ok_or(BadDigest)
}

#[derive(Clone)]
pub struct Hasher {
    name: &'static str,
    context: Context,
}

impl Hasher {
    /// Hashes with the algorithm of `digest`, or with SHA-256 if that is empty.
    pub fn like(digest: &str) -> Self {
        let (name, algorithm) =
            ALGORITHMS.into_iter().find(|(name, _)| digest.starts_with(name)).unwrap_or(ALGORITHMS[0]);
        Self { name, context: Context::new(algorithm) }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
    }

    pub fn finish(self) -> String {
        format!("{}:{}", self.name, hex::encode(self.context.finish()))
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn every_spelling_matches_what_the_hasher_gives() {
        let mut hasher = Hasher::like("");
        hasher.update(b"abc");
        let digest = hasher.finish();
        for spelling in [ABC.to_owned(), format!("sha256:{ABC}"), format!("SHA256: {}", ABC.to_uppercase())] {
            assert_eq!(normalise_digest(&spelling).as_ref(), Ok(&digest));
        }
    }

    #[test]
    fn a_digest_of_the_wrong_length_or_kind_is_refused() {
        for bad in [format!("sha512:{ABC}"), format!("md5:{ABC}"), "sha256:../x".to_owned(), String::new()] {
            assert_eq!(normalise_digest(&bad), Err(BadDigest));
        }
    }
}
