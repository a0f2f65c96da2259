//! Keeps messages short, and keeps a status from changing with every retry.

use std::collections::HashSet;

/// Cuts `text` to at most `limit` bytes. A text that was cut ends in `...`.
pub fn truncated(mut text: String, limit: usize) -> String {
    const ELLIPSIS: &str = "...";
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(ELLIPSIS.len())));
        text.push_str(ELLIPSIS);
    }
    text
}

/// Whether two messages differ in no more than a detail, such as a request id or a generated
/// name. Each may have a few words that the other lacks: up to a fifth of the words of `earlier`.
pub fn is_reworded(earlier: &str, later: &str) -> bool {
    let words = |text| -> HashSet<&str> { str::split(text, [' ', ',']).collect() };
    let earlier = words(earlier);
    let later = words(later);
    let removed = earlier.difference(&later).count();
    let added = later.difference(&earlier).count();
    removed.max(added) <= earlier.len() / 5
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_detail_is_no_new_message() {
        let denied = |id: &str| {
            format!(
                "admission webhook \"a.example.org\" denied the request: too big (request {id})"
            )
        };
        assert!(is_reworded(&denied("x1"), &denied("y2")));
        assert!(!is_reworded(
            &denied("x1"),
            "failed calling webhook \"a.example.org\": connection refused"
        ));
        assert!(!is_reworded(
            "namespaces \"a\" not found",
            "namespaces \"b\" not found"
        ));
    }
}
