//! One Git repository, served over HTTP by `git http-backend`.

use std::io::{Seek, Write};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use http::{Request, Response};
use tempfile::TempDir;

use super::OriginServer;
use super::server::{header, reply};
use crate::text;

/// The repository is at the server's root, and begins on the branch `main`.
pub struct GitServer {
    server: OriginServer,
    folder: TempDir,
}

impl GitServer {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().to_owned();
        let handler = move |request: &_, has_login: bool| has_login.then(|| answer(&root, request));
        let server = Self {
            server: OriginServer::with_handler(Box::new(handler)),
            folder,
        };
        server.git("init -q -b main");
        server
    }

    /// Writes the files, and returns the id of the commit that has them.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, content) in files {
            let path = self.folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        self.git("add .");
        self.git("commit -q -m change");
        self.git("rev-parse HEAD")
    }

    /// Runs a command such as `tag v1` in the repository, and returns what it prints.
    pub fn git(&self, arguments: &str) -> String {
        let mut command = git_in(self.folder.path());
        command.args([
            "-c",
            "user.name=lab",
            "-c",
            "user.email=lab@example.invalid",
        ]);
        let output = command.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout).trim().into()
    }
}

impl Deref for GitServer {
    type Target = OriginServer;

    fn deref(&self) -> &OriginServer {
        &self.server
    }
}

fn git_in(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn answer(folder: &Path, request: &Request<Bytes>) -> Response<Bytes> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(request.body()).unwrap();
    input.rewind().unwrap();
    let mut command = git_in(folder);
    command.arg("http-backend").stdin(input);
    command.env("GIT_PROJECT_ROOT", folder).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_PROTOCOL", header(request, "git-protocol")),
        ("REQUEST_METHOD", request.method().as_str()),
        ("PATH_INFO", request.uri().path()),
        ("QUERY_STRING", request.uri().query().unwrap_or_default()),
        ("CONTENT_TYPE", header(request, "content-type")),
        ("HTTP_CONTENT_ENCODING", header(request, "content-encoding")),
    ]);
    let output = command.output().unwrap().stdout;
    let end = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    let head = text(&output[..end]);
    let headers: Vec<_> = head.lines().filter_map(|it| it.split_once(": ")).collect();
    let status = headers.iter().find(|(name, _)| *name == "Status");
    let status = status.map_or(200, |(_, status)| status[..3].parse().unwrap());
    reply(status, &headers, output[end + 4..].to_vec())
}
