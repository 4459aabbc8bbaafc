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

/// Replaces each `from` in what goes toward `port`. Returns its own port.
pub fn rewriting_relay(port: u16, from: &'static [u8], to: &'static [u8]) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let rewrite = move |client: TcpStream, server: TcpStream| -> std::io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = (&client).read(&mut buffer)? {
            let starts: Vec<_> = memchr::memmem::find_iter(&buffer[..length], from).collect();
            for start in starts {
                buffer[start..start + from.len()].copy_from_slice(to);
            }
            (&server).write_all(&buffer[..length])?;
        }
        server.shutdown(std::net::Shutdown::Both)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                continue;
            };
            let (back, from_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut &from_server, &mut &back));
            std::thread::spawn(move || rewrite(client, server));
        }
    });
    own_port
}
