use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Holds whatever goes toward `port` for `delay`. Returns its own port.
pub fn delaying_relay(port: u16, delay: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                return;
            };
            [&client, &server]
                .iter()
                .for_each(|socket| socket.set_nodelay(true).unwrap());
            let (mut from_client, mut from_server) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            let ((held, due), mut buffer) = (mpsc::channel(), vec![0; 1 << 16]);
            std::thread::spawn(move || std::io::copy(&mut from_server, &mut &client));
            std::thread::spawn(move || {
                while let Ok(length @ 1..) = from_client.read(&mut buffer) {
                    let _ = held.send((Instant::now() + delay, buffer[..length].to_vec()));
                }
            });
            std::thread::spawn(move || {
                due.iter().try_for_each(|(at, bytes): (Instant, Vec<u8>)| {
                    std::thread::sleep(at.saturating_duration_since(Instant::now()));
                    (&server).write_all(&bytes)
                })
            });
        }
    });
    own_port
}
