//! A composition function on Crossplane's Python SDK, so that the daemon's messages are read by
//! code that is not its own. `function.py` says what a program can do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use super::{Lab, Process, eventually, free_port, tool};

pub struct FunctionServer {
    pub port: u16,
    pub process: Process,
    program: PathBuf,
}

impl FunctionServer {
    /// Serves version 1 of the protocol, in plaintext.
    pub fn start(lab: &Arc<Lab>, program: &str) -> Self {
        Self::start_with(lab, program, free_port(), "v1", None)
    }

    pub fn start_with(
        lab: &Arc<Lab>,
        program: &str,
        port: u16,
        version: &str,
        certificates: Option<&Path>,
    ) -> Self {
        static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| tool("function-python"));
        let name = format!("function-{port}");
        let program = lab.write(&format!("{name}.py"), program);
        let mut command = Command::new(&*PYTHON);
        command
            .args([
                "-c",
                include_str!("function.py"),
                &port.to_string(),
                version,
            ])
            .arg(&program)
            .args(certificates);
        let process = Process::spawn(lab, name, &mut command);
        eventually(|| process.log().contains("serving"));
        Self {
            port,
            process,
            program,
        }
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn reprogram(&self, program: &str) {
        let next = self.program.with_extension("next");
        std::fs::write(&next, program).unwrap();
        std::fs::rename(next, &self.program).unwrap();
    }

    pub fn calls(&self) -> usize {
        self.process.log().matches("called").count()
    }
}

impl Lab {
    /// Writes `ca.crt`, `tls.crt` and `tls.key` for these hosts into a folder, and returns that.
    pub fn write_certificates(&self, folder: &str, hosts: &[&str]) -> PathBuf {
        let path = self.dir.join(folder);
        std::fs::create_dir_all(&path).unwrap();
        let (certificate, key) = self.pki.issue(folder, hosts);
        for (name, pem) in [
            ("ca.crt", self.pki.pem()),
            ("tls.crt", certificate),
            ("tls.key", key),
        ] {
            std::fs::write(path.join(name), pem).unwrap();
        }
        path
    }
}
