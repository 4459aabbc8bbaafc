//! Calls whose `:authority` is not that of a URL.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::BufMut;
use penstock::api::grpc::SHOULD_RATE_LIMIT_PATH;
use penstock::api::grpc::proto::RateLimitResponse;
use penstock::api::grpc::proto::rate_limit_response::Code;
use prost::Message;

use crate::connections::framed;
use crate::load::request;
use crate::support::{Envoy, PATIENCE, Penstock, Pki, eventually};
use crate::yearly;

const ISTIO: &str = "outbound|8081||ratelimit.default.svc.cluster.local";
const POLICY: &str =
    "domain: shop\ndescriptors: [{key: api_key, rate_limit: {unit: year, requests_per_unit: 2}}]";
const KEY: (&str, &[u8]) = ("x-api-key", b"key-1");

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED_WITH_PRIORITY: u8 = 0x28;

/// The first byte of a header field: its kind, and the index of its name.
const KEPT_AUTHORITY: u8 = 0x41;
const KEPT_WITH_NEW_NAME: u8 = 0x40;
const NEVER_KEPT_AUTHORITY: u8 = 0x11;
/// A whole field by its index. From 62 on those are the kept ones, the newest first.
const INDEXED: u8 = 0x80;

/// HTTP/2 by hand, since no library sends what these tests do.
pub struct BareClient {
    socket: TcpStream,
    next_stream: u32,
    /// It writes in pieces of so many bytes.
    piece: usize,
}

impl BareClient {
    pub fn connect(penstock: &Penstock, piece: usize) -> Self {
        let socket = TcpStream::connect(&penstock.grpc).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        (&socket)
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            .unwrap();
        let mut client = Self {
            socket,
            next_stream: 1,
            piece,
        };
        client.send(SETTINGS, 0, 0, &[]);
        client
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let mut frame = Vec::new();
        frame.put_uint(payload.len() as u64, 3);
        frame.put_slice(&[kind, flags]);
        frame.put_u32(stream);
        frame.put_slice(payload);
        for piece in frame.chunks(self.piece) {
            self.socket.write_all(piece).unwrap();
        }
    }

    /// Resets the stream of the last call, as a client does whose cancel crosses the answer.
    pub fn cancel_last(&mut self) {
        self.send(
            RST_STREAM,
            0,
            self.next_stream - 2,
            &u32::from(h2::Reason::CANCEL).to_be_bytes(),
        );
    }

    /// `fields` follow the method, the scheme and the path. `None` if HTTP/2 refuses the call.
    pub fn call(&mut self, fields: &[u8], is_padded: bool) -> Option<Code> {
        let stream = self.next_stream;
        self.next_stream += 2;
        let block = [
            &[INDEXED | 3, INDEXED | 6, 4],
            &text(SHOULD_RATE_LIMIT_PATH, true)[..],
            fields,
        ]
        .concat();
        if is_padded {
            let payload = [&[3, 0, 0, 0, 0, 9], &block[..], &[0; 3]].concat();
            self.send(
                HEADERS,
                END_HEADERS | PADDED_WITH_PRIORITY,
                stream,
                &payload,
            );
        } else {
            self.send(HEADERS, END_HEADERS, stream, &block);
        }
        self.send(DATA, END_STREAM, stream, &framed(request(&[("user", "a")])));
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head).unwrap();
            let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
            self.socket.read_exact(&mut payload).unwrap();
            match (head[3], head[5..] == stream.to_be_bytes()) {
                (DATA, true) => {
                    return Some(
                        RateLimitResponse::decode(&payload[5..])
                            .unwrap()
                            .overall_code(),
                    );
                }
                (RST_STREAM, true) | (GOAWAY, _) => return None,
                _ => {}
            }
        }
    }
}

/// A string in HPACK, with or without the Huffman code.
pub fn text(value: impl AsRef<[u8]>, is_coded: bool) -> Vec<u8> {
    let mut bytes = value.as_ref().to_vec();
    if is_coded {
        bytes.clear();
        httlib_huffman::encode(value.as_ref(), &mut bytes).unwrap();
    }
    let mut written = vec![u8::from(is_coded) << 7 | u8::try_from(bytes.len().min(127)).unwrap()];
    if let Some(rest) = bytes.len().checked_sub(127) {
        prost::encoding::encode_varint(rest as u64, &mut written);
    }
    [written, bytes].concat()
}

#[test]
fn any_authority_is_served_however_it_is_encoded_and_split() {
    let penstock = Penstock::serve(&yearly(10_000), &[]);
    let long = "a|".repeat(300);
    let authorities: [&[u8]; 8] = [
        ISTIO.as_bytes(),
        b"/run/ratelimit.sock",
        b"run%2Fratelimit.sock",
        b"unix:///run/ratelimit.sock",
        b"caf\xe9 au lait",
        b"",
        long.as_bytes(),
        b"valid.example.com:8081",
    ];
    for (authority, is_coded) in authorities
        .into_iter()
        .flat_map(|name| [(name, false), (name, true)])
    {
        let value = text(authority, is_coded);
        let name = text(":authority", is_coded);
        for (piece, is_padded) in [(usize::MAX, false), (1, true)] {
            let mut client = BareClient::connect(&penstock, piece);
            let calls = [
                [&[KEPT_AUTHORITY], &value[..]].concat(),
                vec![INDEXED | 62],
                [&[KEPT_WITH_NEW_NAME], &name[..], &value].concat(),
                [&[NEVER_KEPT_AUTHORITY], &value[..]].concat(),
                vec![INDEXED | 63],
                vec![INDEXED | 1],
            ];
            let codes = calls.map(|fields| client.call(&fields, is_padded));
            assert_eq!(codes, [Some(Code::Ok); 6], "{}", authority.escape_ascii());
        }
    }
}

#[test]
fn the_table_of_headers_stays_in_step_to_the_byte() {
    let penstock = Penstock::serve(&yearly(99), &[]);
    // An entry takes 32 bytes more than its name and value, and the table holds 4,096.
    let room = 4_096 - (32 + ":authority".len() + ISTIO.len()) - (32 + "filler".len());
    for (filler, is_still_kept) in [(room, true), (room + 1, false)] {
        let mut client = BareClient::connect(&penstock, usize::MAX);
        let fields = [
            vec![KEPT_AUTHORITY],
            text(ISTIO, true),
            vec![KEPT_WITH_NEW_NAME],
            text("filler", false),
            text("x".repeat(filler), false),
        ];
        assert_eq!(client.call(&fields.concat(), false), Some(Code::Ok));
        assert_eq!(client.call(&[INDEXED | 63], false).is_some(), is_still_kept);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_limits_under_istios_cluster_name_with_and_without_tls() {
    let pki = Pki::new();
    let (cert, key) = pki.issue("penstock");
    let tls = [("GRPC_TLS_CERT_FILE", &*cert), ("GRPC_TLS_KEY_FILE", &key)];
    let socket = "\n      transport_socket: {name: tls, typed_config: {'@type': type.googleapis.com/\
                  envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext}}";
    for (settings, socket) in [(&[][..], ""), (&tls, socket)] {
        let penstock = Penstock::serve(POLICY, settings);
        let as_under_istio = |config: String| {
            config
                .replace(
                    "cluster_name: penstock",
                    &format!("cluster_name: '{ISTIO}'"),
                )
                .replace("- name: penstock", &format!("- name: '{ISTIO}'{socket}"))
        };
        let envoy = Envoy::deployed(&[&penstock.grpc], as_under_istio).await;
        eventually("Envoy reaches the service", async || {
            envoy.statuses(1, "/", &[]).await == [200]
        })
        .await;
        assert_eq!(envoy.statuses(3, "/", &[KEY]).await, [200, 200, 429]);
        assert_eq!(
            penstock
                .metric("penstock_transport_failures_total", &[])
                .await,
            0.0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn googles_client_is_served_over_a_unix_socket_with_its_path_as_the_authority() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grpc.sock").display().to_string();
    let penstock = Penstock::serve(POLICY, &[("GRPC", &format!("unix:{path}"))]);
    let client = format!(
        "google_grpc: {{target_uri: 'unix:{path}', stat_prefix: penstock, channel_args: {{args: \
         {{grpc.default_authority: {{string_value: '{path}'}}}}}}}}"
    );
    let edit = |config: String| config.replace("envoy_grpc: {cluster_name: penstock}", &client);
    let envoy = Envoy::deployed(&[&penstock.http], edit).await;
    assert_eq!(envoy.statuses(3, "/", &[KEY]).await, [200, 200, 429]);
}
