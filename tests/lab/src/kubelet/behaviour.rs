//! What a container does, by its image.

use std::time::Duration;

/// The tag of an image chooses its behaviour, as in `app:broken` or `app:2-slow`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    /// Becomes ready. In a Pod that is not restarted, such as a Job's, it exits with 0.
    Works,
    /// Runs without being ready for about this long, and then works. The tag `slow` means 3 s.
    Slow(Duration),
    /// Runs, and neither becomes ready nor exits. The tag `hanging`.
    Hangs,
    /// Exits with 1, which is `CrashLoopBackOff` in a Pod that is restarted. The tag `failing`.
    Fails,
    /// Stays in `ImagePullBackOff`. The tag `broken`.
    CannotBePulled,
}

impl Behaviour {
    pub(super) fn by_tag(image: &str) -> Self {
        match image.rsplit([':', '-']).next() {
            Some("slow") => Self::Slow(Duration::from_secs(3)),
            Some("hanging") => Self::Hangs,
            Some("failing") => Self::Fails,
            Some("broken") => Self::CannotBePulled,
            _ => Self::Works,
        }
    }
}
