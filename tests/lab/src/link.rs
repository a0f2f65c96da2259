//! A loopback relay in front of an API server. It can add delay, go silent, or act as a proxy.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Plane;

/// What a client says before the relay starts. Whatever it asks for, it is connected to the link's
/// server.
#[derive(Clone, Copy)]
pub enum Protocol {
    None,
    HttpProxy,
    Socks5,
}

pub struct Link {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    silent: AtomicBool,
    closed: AtomicBool,
    connections: AtomicUsize,
    open: AtomicUsize,
    preamble: Mutex<Vec<u8>>,
}

impl Link {
    pub fn new(plane: &Plane, round_trip: Duration) -> Self {
        Self::speaking(plane, round_trip, Protocol::None)
    }

    pub fn speaking(plane: &Plane, round_trip: Duration, protocol: Protocol) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = Arc::clone(&link.state);
        let target = plane.port;
        spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.closed.load(Relaxed))
            {
                let state = Arc::clone(&state);
                spawn(move || state.relay(client, target, round_trip, protocol));
            }
        });
        link
    }

    /// The same kubeconfig, through this link.
    pub fn carry(&self, mut kubeconfig: Value) -> Value {
        kubeconfig["clusters"][0]["cluster"]["server"] =
            format!("https://127.0.0.1:{}", self.port).into();
        kubeconfig
    }

    /// A silent link takes connections and bytes, and passes nothing on.
    pub fn set_silent(&self, silent: bool) {
        self.state.silent.store(silent, Relaxed);
    }

    /// How many connections were ever made.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Relaxed)
    }

    pub fn open_connections(&self) -> usize {
        self.state.open.load(Relaxed)
    }

    /// What the last client said to the proxy.
    pub fn preamble(&self) -> String {
        String::from_utf8_lossy(&self.state.preamble.lock().unwrap()).into()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.closed.store(true, Relaxed);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}

impl State {
    fn relay(
        &self,
        client: TcpStream,
        target: u16,
        round_trip: Duration,
        protocol: Protocol,
    ) -> std::io::Result<()> {
        self.connections.fetch_add(1, Relaxed);
        *self.preamble.lock().unwrap() = greet(&client, protocol)?;
        // The TCP handshake.
        sleep(round_trip);
        let server = TcpStream::connect(("127.0.0.1", target))?;
        self.open.fetch_add(1, Relaxed);
        std::thread::scope(|scope| {
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (sender, in_flight) = mpsc::channel();
                scope.spawn(move || receive(from, &sender));
                scope.spawn(move || self.deliver(to, in_flight, round_trip / 2));
            }
        });
        self.open.fetch_sub(1, Relaxed);
        drop(client);
        Ok(())
    }

    fn deliver(
        &self,
        mut to: &TcpStream,
        in_flight: mpsc::Receiver<(Instant, Vec<u8>)>,
        delay: Duration,
    ) {
        drop(to.set_nodelay(true));
        for (sent, chunk) in in_flight {
            sleep(delay.saturating_sub(sent.elapsed()));
            while self.silent.load(Relaxed) && !self.closed.load(Relaxed) {
                sleep(Duration::from_millis(20));
            }
            if self.closed.load(Relaxed) || to.write_all(&chunk).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    }
}

fn receive(mut from: &TcpStream, in_flight: &mpsc::Sender<(Instant, Vec<u8>)>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        drop(in_flight.send((Instant::now(), buffer[..length].to_vec())));
    }
}

/// Answers a proxy's client with "go ahead" at each step, and returns what it said.
fn greet(mut client: &TcpStream, protocol: Protocol) -> std::io::Result<Vec<u8>> {
    let answers: &[&[u8]] = match protocol {
        Protocol::None => &[],
        Protocol::HttpProxy => &[b"HTTP/1.1 200 OK\r\n\r\n"],
        Protocol::Socks5 => &[&[5, 2], &[1, 0], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]],
    };
    let mut said = Vec::new();
    for answer in answers {
        let mut buffer = [0; 1024];
        let length = client.read(&mut buffer)?;
        said.extend(&buffer[..length]);
        client.write_all(answer)?;
    }
    Ok(said)
}
