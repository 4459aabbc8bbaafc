//! A back end that can keep its requests waiting, and knows how many are open at once.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A request's headers say what it does: `work-ms` is how long it takes, `reply-status` its status
/// or `reset`, any other `reply-NAME` comes back as the header `NAME`, and `trailing-NAME` as that trailer.
#[derive(Clone)]
pub struct GatedBackend {
    pub port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    arrived: usize,
    open: HashMap<usize, TcpStream>,
    most_at_once: usize,
}

impl GatedBackend {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::default(),
        };
        let accepting = backend.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let backend = accepting.clone();
                std::thread::spawn(move || backend.serve(socket));
            }
        });
        backend
    }

    /// While the gate is closed, no request is answered.
    pub fn set_closed(&self, is_closed: bool) {
        self.shared.0.lock().is_closed = is_closed;
        self.shared.1.notify_all();
    }

    pub fn arrived(&self) -> usize {
        self.shared.0.lock().arrived
    }

    pub fn open(&self) -> usize {
        self.shared.0.lock().count_open()
    }

    pub fn most_at_once(&self) -> usize {
        self.shared.0.lock().most_at_once
    }

    fn serve(&self, mut socket: TcpStream) {
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        if head.is_empty() {
            return;
        }
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let number = self.enter(&socket);
        std::thread::sleep(Duration::from_millis(
            header("work-ms: ").map_or(0, |time| time.parse().unwrap()),
        ));
        let (state, gate) = &*self.shared;
        let mut state = state.lock();
        gate.wait_while(&mut state, |state| state.is_closed);
        state.open.remove(&number);

        let status = header("reply-status: ").unwrap_or("200");
        let fields = |prefix: &str| -> String {
            let asked = head.iter().filter_map(|line| line.strip_prefix(prefix));
            asked.map(|line| format!("{line}\r\n")).collect()
        };
        let body = match fields("trailing-").as_str() {
            "" => "content-length: 0\r\n\r\n".to_owned(),
            trailers => format!("transfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n{trailers}\r\n"),
        };
        if status != "reset" {
            let headers = fields("reply-");
            let response = format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\n{body}");
            let _ = socket.write_all(response.as_bytes());
        }
    }

    fn enter(&self, socket: &TcpStream) -> usize {
        socket.set_nonblocking(true).unwrap();
        let mut state = self.shared.0.lock();
        state.arrived += 1;
        let number = state.arrived;
        state.open.insert(number, socket.try_clone().unwrap());
        state.most_at_once = state.count_open().max(state.most_at_once);
        number
    }
}

impl State {
    /// A request that the proxy has given up is no longer open, though its thread still sleeps.
    fn count_open(&mut self) -> usize {
        let is_waiting = |socket: &TcpStream| {
            socket
                .peek(&mut [0])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        self.open.retain(|_, socket| is_waiting(socket));
        self.open.len()
    }
}
