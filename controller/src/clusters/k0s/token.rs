//! Join tokens: a kubeconfig with a bootstrap token, gzipped and in base64. Nothing here quotes one.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::{GzDecoder, GzEncoder};
use std::io::Read;
use std::net::IpAddr;

const LARGEST: u64 = 1 << 20;

/// A filter for a guest's shell, from a token to its ID.
pub const ID_OF_TOKEN: &str = r"base64 -d | gzip -d | sed -n 's/^ *token: \([a-z0-9]\{6\}\)\..*/\1/p'";

pub struct Token {
    /// What invalidates it. It is no secret.
    pub id: String,
    server: String,
    kubeconfig: String,
}

/// An ID comes from a guest and goes into scripts.
pub fn is_id(text: &str) -> bool {
    text.len() == 6 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        let mut kubeconfig = String::new();
        GzDecoder::new(&BASE64_STANDARD.decode(text.trim()).ok()?[..])
            .take(LARGEST)
            .read_to_string(&mut kubeconfig)
            .ok()?;
        let root = steading_yaml::parse_content(&kubeconfig).ok()?;
        let first = |list, entry, key| root.get(list)?.items().first()?.get(entry)?.get(key)?.as_str();
        let id = first("users", "user", "token")?.split('.').next().filter(|id| is_id(id))?.into();
        Some(Self { id, server: first("clusters", "cluster", "server")?.into(), kubeconfig })
    }

    pub fn led_to(self, address: IpAddr, port: u16) -> Self {
        let server = format!("https://{}", std::net::SocketAddr::new(address, port));
        Self { kubeconfig: self.kubeconfig.replace(&self.server, &server), server, ..self }
    }

    pub fn encoded(&self) -> String {
        let mut packed = Vec::new();
        // Neither side can fail, as both are in memory.
        let _ = GzEncoder::new(self.kubeconfig.as_bytes(), flate2::Compression::fast()).read_to_end(&mut packed);
        BASE64_STANDARD.encode(packed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(secret: &str) -> Option<Token> {
        let kubeconfig =
            format!("clusters:\n- cluster:\n    server: https://k:443\nusers:\n- user:\n    token: {secret}\n");
        Token::parse(&Token { id: String::new(), server: String::new(), kubeconfig }.encoded())
    }

    #[test]
    fn a_token_can_be_led_to_another_server() {
        let led = token("abc123.0123456789abcdef").unwrap().led_to("2001:db8::1".parse().unwrap(), 9443);
        let led = Token::parse(&led.encoded()).unwrap();
        assert_eq!((led.id.as_str(), led.server.as_str()), ("abc123", "https://[2001:db8::1]:9443"));
        assert!(token("a;b$(c.0123456789abcdef").is_none() && Token::parse("Error: no").is_none());
    }
}
