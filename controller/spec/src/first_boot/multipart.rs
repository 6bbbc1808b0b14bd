//! Puts user data that is not plain cloud-config beside the generated part, in a MIME message.

use super::{cloud_config, user_data};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use steading_model::Hasher;
use steading_model::spec::Value;

/// Adds to what earlier parts have set, as `cloud_config::merge` does.
const ADD: &str = "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()\n";

/// The user's part may turn into cloud-config in the guest, and by default a later part replaces an earlier one's
/// keys. So ours come last: `base` adds to the user's, and `login` replaces.
pub fn write(own: &str, base: &Value, login: &Value) -> String {
    let ours = |headers, config| format!("Content-Type: text/cloud-config\n{headers}\n{}", cloud_config::write(config));
    let parts = [own_part(own), ours(ADD, base), ours("", login)];
    let boundary = boundary(&parts);
    let mut message = format!("Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n");
    for part in &parts {
        message.extend(["\n--", &boundary, "\n", part]);
    }
    message + "\n--" + &boundary + "--\n"
}

fn own_part(text: &str) -> String {
    let Some(mime_type) = user_data::mime_type(text) else {
        // It is a MIME message already, and nests as it is.
        return text.into();
    };
    if text.is_ascii() && !text.contains('\r') {
        return format!("Content-Type: {mime_type}\n\n{text}");
    }
    // Python's mail parser garbles anything but ASCII in a part that is not encoded.
    const BYTES_PER_LINE: usize = 57;
    let lines: Vec<_> = text.as_bytes().chunks(BYTES_PER_LINE).map(|line| STANDARD.encode(line)).collect();
    format!("Content-Type: {mime_type}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{}\n", lines.join("\n"))
}

/// No part holds its own digest.
fn boundary(parts: &[String]) -> String {
    let mut hasher = Hasher::like("");
    parts.iter().for_each(|part| hasher.update(part.as_bytes()));
    let digest = hasher.finish();
    format!("steading-{}", &digest[digest.len() - 32..])
}
