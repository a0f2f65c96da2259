//! Reading the daemon's own files and environment, at the word of a hub object.

use std::io::Read;

use super::error::LoadProblem;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The name is the user's, and `std::env::var_os` does not promise to handle one with `=` or NUL.
pub fn read_variable(name: &str) -> Result<Vec<u8>, LoadProblem> {
    let found = std::env::vars_os().find(|(candidate, _)| candidate == name);
    let (_, value) = found.ok_or(LoadProblem::UnsetVariable)?;
    Ok(value.into_encoded_bytes())
}

/// Only a regular file is opened, since a pipe or a device could block for good.
pub async fn read_file(path: String) -> Result<Vec<u8>, LoadProblem> {
    let read = move || {
        let metadata = std::fs::metadata(&path)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(LoadProblem::UnsuitableFile);
        }
        let mut bytes = Vec::new();
        let file = std::fs::File::open(&path)?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    tokio::task::spawn_blocking(read)
        .await
        .map_err(|error| LoadProblem::UnreadableFile {
            cause: error.to_string(),
        })?
}
