//! What the garbage collector does with the dependents of a deleted object.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    Orphan,
    #[default]
    Background,
    Foreground,
}
