//! Keeps messages short, and keeps a status from changing with every retry.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const ELLIPSIS: &str = "...";

/// Cuts `text` to at most `limit` bytes. A text that was cut ends in `...`.
pub fn truncated(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(ELLIPSIS.len())));
        text.push_str(ELLIPSIS);
    }
    text
}

/// Whether two messages differ only in what changes with every try: ids, generated names and times.
pub fn is_reworded(earlier: &str, later: &str) -> bool {
    match [earlier, later].map(|text| text.strip_suffix(ELLIPSIS)) {
        // Ids of different lengths move the cut, and it may go through one.
        [Some(earlier), Some(later)] => {
            let [earlier, later] = [earlier, later].map(|text| {
                without_ids(
                    text.rsplit_once(' ')
                        .map_or(text, |(whole_words, _)| whole_words),
                )
            });
            earlier.starts_with(&later) || later.starts_with(&earlier)
        }
        _ => without_ids(earlier) == without_ids(later),
    }
}

fn without_ids(text: &str) -> String {
    static KNOWN_FORM: LazyLock<Regex> = crate::pattern!(concat!(
        // Whatever is introduced as an id, as in `request id: abc` or `"traceId":"abc"`.
        r"(?:\b(?i-u:request|req|trace|span|correlation|transaction|ray|incident|operation)",
        r#"[ _-]?(?i-u:id)\b[ :=#"'\\]+[0-9A-Za-z_./+=:-]+)"#,
        r"|\b(?i-u:request|trace|ref|reference|id)[ :=#]+[A-Za-z_-]*[0-9][0-9A-Za-z_.-]*",
        r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
        r"|(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?",
        // The end of a name from `generateName`, which has no vowels.
        r"|-[bcdfghjklmnpqrstvwxz24-9]{5}\b",
    ));
    static LONG_WORD: LazyLock<Regex> = crate::pattern!("[0-9A-Za-z]{8,}");
    let text = KNOWN_FORM.replace_all(text, "#");
    let mask = |word: &Captures<'_>| if is_random(&word[0]) { "#" } else { &word[0] }.to_owned();
    LONG_WORD.replace_all(&text, mask).into_owned()
}

/// Whether a long word is a hash or the like, and neither a name nor a quantity.
fn is_random(word: &str) -> bool {
    let bytes = word.as_bytes();
    let switches = bytes
        .windows(2)
        .filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    let is_hex = bytes.iter().all(u8::is_ascii_hexdigit);
    match switches.count() {
        0 => is_hex && word.len() >= 10,
        // As in `v1alpha1` or `team1prod2`.
        1..=3 => is_hex || word.len() >= 16,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_a_time_or_a_generated_name_is_no_new_message() {
        for (earlier, later) in [
            ("(request x1)", "(request y22)"),
            ("(Request ID: abc)", "(Request ID: def)"),
            (r#"{"traceId":"Ab/c+="}"#, r#"{"traceId":"xyz"}"#),
            (
                "[0b1e4a52-aaaa-4bbb-8ccc-1234567890ab]",
                "[11111111-2222-4333-8444-555555555555]",
            ),
            ("at 2026-01-02T03:04:05.678Z", "at 2026-01-03T00:00:00Z"),
            ("see 5f3a9c0d", "see 0000000a"),
            ("see 01HZX3K9Q7V2M8", "see 1767225600123"),
            ("Job \"init-x7k2p\"", "Job \"init-b4dzq\""),
            (
                "(request 1) and so on and s...",
                "(request 1234567) and so o...",
            ),
        ] {
            assert!(
                is_reworded(&format!("denied {earlier}"), &format!("denied {later}")),
                "{later}"
            );
        }
    }

    #[test]
    fn one_other_word_or_number_is_a_new_message() {
        let long = |word| {
            format!(
                "deployments.apps \"a\" is forbidden: User \"b\" cannot {word} resource \
                 \"deployments\" in API group \"apps\" in the namespace \"c\""
            )
        };
        for (earlier, later) in [
            ("get", "patch"),
            ("replicas: 3", "replicas: 5"),
            ("10485760 bytes", "20971520 bytes"),
            ("v1alpha1", "v1alpha2"),
            ("team1prod", "team2prod"),
            ("nginx:1.25.3", "nginx:1.25.4"),
            ("10.0.0.1:443", "10.0.0.2:443"),
            ("request denied", "request failed"),
            ("a b", "b a"),
        ] {
            assert!(!is_reworded(&long(earlier), &long(later)), "{later}");
        }
    }
}
