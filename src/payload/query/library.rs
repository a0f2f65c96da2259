//! The functions that an expression may call: standard CEL, and the usual extensions of cel-go.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, extensions};

/// These come with the extensions, and can take far more time or memory than the meter would see.
pub const WITHHELD: [&str; 6] = [
    "distinct",
    "format",
    "indexOf",
    "lastIndexOf",
    "range",
    "sortBy",
];
/// The first words of functions such as `base64.encode`.
pub const NAMESPACES: [&str; 3] = ["optional", "base64", "strings"];
/// The extensions that build a value about as large as their operands.
pub const BUILDERS: [&str; 12] = [
    "lowerAscii",
    "upperAscii",
    "trim",
    "substring",
    "charAt",
    "quote",
    "encode",
    "decode",
    "sort",
    "reverse",
    "slice",
    "flatten",
];

pub fn context() -> Context<'static, 'static> {
    static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
        let mut library = Env::stdlib().with_optional_support(true);
        for extension in [extensions::strings, extensions::lists, extensions::encoders] {
            // Only a second declaration of a function fails, and the tests call each extension.
            library.add_extension(extension).ok();
        }
        library.into()
    });
    Context::with_env(Arc::clone(&LIBRARY))
}

/// It has the standard macros only.
pub fn compiler() -> &'static Env {
    static COMPILER: LazyLock<Env> = LazyLock::new(|| Env::stdlib().with_optional_support(true));
    &COMPILER
}
