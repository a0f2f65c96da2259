//! Running `git` for one fetch: with none of the daemon's environment, one protocol, the addresses
//! that were checked, and no redirects.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use regex::Regex;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::GitError;
use crate::runtime::processes::ProcessGroup;
use crate::sources::origins::FetchError;
use crate::sources::origins::credentials::Credentials;
use crate::sources::origins::limits::MAX_GIT_BYTES;
use crate::sources::origins::url::Site;

/// Older versions ignore `http.curloptResolve`, and would resolve the host again.
const OLDEST_VERSION: (u32, u32) = (2, 37);
const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const MAX_COMPLAINT_BYTES: usize = 1 << 20;
/// With these, a repository's own attributes cannot change what `git archive` gives.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -ident -working-tree-encoding\n";

pub struct Git {
    /// The bare repository, which also holds any certificates. Only we can read it.
    folder: TempDir,
    site: Site,
    /// These go in the environment, since anyone can read a process's arguments.
    settings: Vec<(&'static str, OsString)>,
}

impl Git {
    pub async fn new(
        site: &Site,
        addresses: &[SocketAddr],
        credentials: &Credentials,
    ) -> Result<Self, FetchError> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir();
        let mut git = Self {
            folder: folder.map_err(local)?,
            site: site.clone(),
            settings: vec![
                ("http.followRedirects", "false".into()),
                // One pack, whose size is easy to watch.
                ("fetch.unpackLimit", "1".into()),
                ("maintenance.auto", "false".into()),
            ],
        };
        git.pin_addresses(addresses);
        git.log_in(credentials).map_err(local)?;
        let version = git.run(&["version"], MAX_COMPLAINT_BYTES).await?;
        if version_of(&String::from_utf8_lossy(&version)) < Some(OLDEST_VERSION) {
            return Err(GitError::TooOld.into());
        }
        let init = ["init", "-q", "--bare", "--template="];
        git.run(&init, MAX_COMPLAINT_BYTES).await?;
        let info = git.folder.path().join("info");
        std::fs::create_dir_all(&info).map_err(local)?;
        std::fs::write(info.join("attributes"), ATTRIBUTES).map_err(local)?;
        Ok(git)
    }

    fn pin_addresses(&mut self, addresses: &[SocketAddr]) {
        let spelled = addresses.iter().map(|address| match address {
            SocketAddr::V4(address) => address.ip().to_string(),
            SocketAddr::V6(address) => format!("[{}]", address.ip()),
        });
        let addresses = spelled.collect::<Vec<_>>().join(",");
        // The wildcard holds however curl spells the host.
        let entry = format!("*:{}:{addresses}", self.site.port);
        self.settings.push(("http.curloptResolve", entry.into()));
    }

    fn log_in(&mut self, credentials: &Credentials) -> io::Result<()> {
        if let Some(login) = credentials.login.as_ref().and_then(|it| it.to_str().ok()) {
            let header = format!("Authorization: {login}");
            self.settings.push(("http.extraHeader", header.into()));
        }
        let identity = credentials.identity.as_ref();
        for (setting, pem) in [
            ("http.sslCAInfo", credentials.authorities.as_ref()),
            ("http.sslCert", identity.map(|(chain, _)| chain)),
            ("http.sslKey", identity.map(|(_, key)| key)),
        ] {
            if let Some(pem) = pem {
                let path = self.folder.path().join(setting);
                std::fs::write(&path, pem)?;
                self.settings.push((setting, path.into()));
            }
        }
        Ok(())
    }

    /// Returns what it prints, which may be `limit` bytes.
    pub async fn run(&self, arguments: &[&str], limit: usize) -> Result<Vec<u8>, FetchError> {
        let spawned = self.command(arguments).spawn();
        let mut process = ProcessGroup::led_by(spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => GitError::NotInstalled.into(),
            _ => local(error),
        })?);
        let output = read(process.leader.stdout.take(), limit);
        let complaint = read(process.leader.stderr.take(), MAX_COMPLAINT_BYTES);
        let (output, complaint) = tokio::select! {
            printed = async { tokio::try_join!(output, complaint) } => printed?,
            error = self.outgrown() => return Err(error),
        };
        if process.leader.wait().await.map_err(local)?.success() {
            return Ok(output);
        }
        let complaint = String::from_utf8_lossy(&complaint);
        Err(explain(&self.site, arguments, &complaint))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_DIR", self.folder.path())
            .env("GIT_ALLOW_PROTOCOL", self.site.scheme.word())
            .env("GIT_ALLOC_LIMIT", MAX_GIT_BYTES.to_string())
            .env("GIT_ATTR_NOSYSTEM", "1")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_LITERAL_PATHSPECS", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_CONFIG_COUNT", self.settings.len().to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        for (index, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command
    }

    /// Returns only once the repository is past its limit.
    async fn outgrown(&self) -> FetchError {
        while size_of_files(&self.folder.path().join("objects/pack")) <= MAX_GIT_BYTES as u64 {
            tokio::time::sleep(SIZE_CHECK_INTERVAL).await;
        }
        FetchError::TooLarge {
            what: "the commit".into(),
            limit: MAX_GIT_BYTES,
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> Result<Vec<u8>, FetchError> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let mut pipe = pipe.take(limit as u64 + 1);
        pipe.read_to_end(&mut bytes).await.map_err(local)?;
    }
    if bytes.len() > limit {
        let what = "what git gives".into();
        return Err(FetchError::TooLarge { what, limit });
    }
    Ok(bytes)
}

fn size_of_files(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| Some(entry.metadata().ok()?.len()));
    sizes.sum()
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
fn local(error: io::Error) -> FetchError {
    GitError::Local(error.kind()).into()
}

fn version_of(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.strip_prefix("git version ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Our words for git's complaint, which can quote the server.
fn explain(site: &Site, arguments: &[&str], complaint: &str) -> FetchError {
    static STATUS: LazyLock<Regex> = crate::pattern!("returned error: ([0-9]{3})");
    let says = |words| complaint.contains(words);
    let unreachable = |cause: &str| FetchError::Unreachable {
        site: site.clone(),
        cause: cause.into(),
    };
    let argument = |found: Option<&&str>| found.map(ToString::to_string).unwrap_or_default();
    let status = STATUS.captures(complaint);
    match status.and_then(|found| found[1].parse::<StatusCode>().ok()) {
        Some(status) if status.is_redirection() => GitError::Redirected.into(),
        Some(status) => FetchError::Refused {
            site: site.clone(),
            status,
            what: "the repository".into(),
        },
        None if says("could not read Username") || says("Authentication failed") => {
            GitError::LoginRefused.into()
        }
        None if says("' not found") || says("is this a git repository") => {
            GitError::NoRepository.into()
        }
        None if says("not our ref") || says("unadvertised object") || says("find remote ref") => {
            GitError::NoSuchName(argument(arguments.last())).into()
        }
        None if says("certificate") => {
            unreachable("its certificate is not trusted, or is for another name")
        }
        None if says("dumb http") => unreachable("it speaks only Git's dumb protocol"),
        None if says("unable to access") => unreachable("the connection failed"),
        None => GitError::Failed(argument(arguments.first())).into(),
    }
}
