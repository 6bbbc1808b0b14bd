//! Encodings, and files that are not a state.

use crate::{outcome, shown, state};
use steading_terraform::{MAX_BYTES, State, Unreadable};

fn refusal(bytes: impl AsRef<[u8]>) -> Unreadable {
    State::read(bytes.as_ref()).err().expect("it was read")
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn what_windows_writes_gives_the_same_result() {
    let plain = state("telmate-2.9").replace("Web", "Wéb 🌍");
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    let expected = shown(&outcome(&plain));
    assert!(expected.contains("Wéb"));
    let wide = [&windows, &plain].map(|text| [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| utf16(text, bytes)));
    for bytes in wide.concat().into_iter().chain([windows.into_bytes()]) {
        assert_eq!(shown(&outcome(bytes)), expected);
    }
}

#[test]
fn a_state_that_is_cut_anywhere_is_called_truncated() {
    let text = state("bpg-0.20").replace("ubuntu", "é🌍");
    for whole in [text.trim_end().into(), utf16(text.trim_end(), u16::to_le_bytes)] {
        for length in 2..whole.len() {
            assert!(matches!(refusal(&whole[..length]), Unreadable::Truncated(_)), "at {length}");
        }
    }
}

#[test]
fn each_other_file_is_named_for_what_it_is_and_not_quoted() {
    let with = |block: &str| format!(r#"{{"version": 4, "serial": 1, "resources": [{block}]}}"#);
    let texts = [
        " \r\n".into(),
        r#"{"version": 4, "key": HIDDEN}"#.into(),
        format!("{}HIDDEN", with("")),
        format!("{}\"HIDDEN\"", "{\"a\":".repeat(1000)),
        r#"{"serial": 3, "lineage": "x", "meta": {}, "encrypted_data": "HIDDEN", "encryption_version": "v0"}"#.into(),
        r#"{"version": "ENC[AES256_GCM,data:HIDDEN]", "sops": {}}"#.into(),
        "age-encryption.org/v1\n-> X25519 HIDDEN".into(),
        "-----BEGIN PGP MESSAGE-----\nHIDDEN".into(),
        "\0GITCRYPT\0HIDDEN".into(),
        r#"{"version": 3, "terraform_version": "0.11.14", "serial": 1, "modules": [{"path": ["HIDDEN"]}]}"#.into(),
        r#"{"version": 5, "serial": 1}"#.into(),
        r#"{"format_version": "1.2", "variables": {"token": {"value": "HIDDEN"}}, "planned_values": {}}"#.into(),
        "PK\u{3}\u{4}....tfplanHIDDEN".into(),
        r#"{"version": 3, "serial": 1, "backend": {"type": "s3", "config": {"secret_key": "HIDDEN"}}}"#.into(),
        r#"{"format_version": "1.0"}"#.into(),
        with(""),
        with(r#"{"type": "-HIDDEN", "name": "a", "instances": [{}]}"#),
        with(r#"{"module": "-state=HIDDEN", "type": "a", "name": "a", "instances": [{}]}"#),
        with(r#"{"type": "a", "name": "a", "instances": "HIDDEN"}"#),
        "resource \"libvirt_domain\" \"HIDDEN\" {\n}".into(),
        format!("Warning: HIDDEN\n{}", with("")),
        r#"{"version": 3, "deployment": {"secrets_providers": "HIDDEN"}}"#.into(),
        r#"{"password": {"sensitive": true, "value": "HIDDEN"}}"#.into(),
        "version: 1\nname: HIDDEN".into(),
    ];
    let binary: [&[u8]; 4] =
        [b"\x1f\x8b\x08HIDDEN", b"\xff\xfe\0\0{\0\0\0", b"{\"a\": \"HIDDEN\xe9\"}", b"\x85\x02HIDDEN"];
    let files = texts.iter().map(String::as_bytes).chain(binary);
    let messages: String = files.map(|bytes| format!("{}\n", refusal(bytes))).collect();
    assert!(!messages.contains("HIDDEN"), "{messages}");
    insta::assert_snapshot!(messages);
    assert_eq!(refusal(vec![b' '; MAX_BYTES as usize + 1]), Unreadable::TooLarge);
}
