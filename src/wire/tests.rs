//! The link over real streams, its frames under noise, and the peer link's handshake.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::client::{Link, LinkError};
use super::frame::ReadBuffer;
use super::peer_tls::PeerTls;
use super::secrets::{InvalidSecret, Secrets};
use super::server::{Reply, serve};
use super::{codec, fuzz};
use crate::raft::protocol::{PeerRequest, PeerResponse};
use crate::record::{Action, Batch, Command, Fence, Fingerprint, Key, Nonce, StoredResponse, Token};
use crate::store::{ClaimOptions, ClaimRequest, LinkAnswer, LinkCall, StoreRequest};

/// A link to a server that answers each number with itself, after that many milliseconds.
fn echo() -> (std::sync::Arc<Link<u64>>, tokio::task::JoinHandle<std::io::Result<()>>) {
    let (near, far) = duplex(64);
    let answer = |millis: u64| match millis {
        0 => Reply::Now(0),
        _ => Reply::Later(async move {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            millis
        }),
    };
    (Link::spawn(near), tokio::spawn(serve(far, answer)))
}

#[tokio::test(start_paused = true)]
async fn each_call_gets_its_own_answer_and_a_slow_one_holds_up_no_other() {
    let (link, _server) = echo();
    let (began, mut slow) = (tokio::time::Instant::now(), link.call(&9_000_u64).unwrap());
    let calls: Vec<_> = (0..1000_u64).rev().map(|n| (n, link.call(&n).unwrap())).collect();
    for (n, answer) in calls {
        assert_eq!(answer.await, Ok(n));
    }
    assert!(began.elapsed() < Duration::from_secs(2) && slow.try_recv().is_err());
    assert_eq!(slow.await, Ok(9_000));
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_fails_the_calls_that_wait_and_all_later_ones() {
    let (link, server) = echo();
    let waiting = link.call(&9_000_u64).unwrap();
    server.abort();
    assert!(waiting.await.is_err());
    assert_eq!(link.call(&0_u64).err(), Some(LinkError::Closed));
}

#[tokio::test]
async fn a_frame_past_the_limit_is_refused_before_its_bytes_come() {
    let (mut near, far) = duplex(64);
    near.write_u32_le(codec::MAX_MESSAGE as u32 + 1).await.unwrap();
    let served = serve(far, |n: u64| Reply::<_, std::future::Pending<u64>>::Now(n)).await;
    assert!(served.unwrap_err().to_string().contains("over the limit"));
}

/// `FUZZ_ROUNDS` makes it run longer.
#[tokio::test]
async fn no_frame_makes_the_decoders_panic() {
    let key = Key::new("caller", "k").unwrap();
    let response = StoredResponse::new(201, [("location", "/a")], b"body").unwrap();
    let command = Command {
        key: key.id,
        action: Action::Complete { token: Token { holder: Nonce(1), fence: Fence(2) }, response },
    };
    let claim = ClaimRequest::new(key, Fingerprint::of("r"), Nonce(3), &ClaimOptions::default()).unwrap();
    let mut sound = [const { Vec::new() }; 4];
    codec::encode(&(1_u32, LinkCall::Store(StoreRequest::Claim(claim))), &mut sound[0]);
    codec::encode(&(2_u32, LinkCall::Store(StoreRequest::Command(command.clone()))), &mut sound[1]);
    codec::encode(&(3_u32, PeerRequest::Forward(vec![command.clone(); 2])), &mut sound[2]);
    codec::encode(&(4_u32, Batch { commands: vec![command], ..Batch::default() }), &mut sound[3]);

    async fn decodes<T: serde::de::DeserializeOwned>(mut frame: &[u8]) -> usize {
        let mut inbox = ReadBuffer::default();
        inbox.fill(&mut frame).await.unwrap();
        matches!(inbox.take::<(u32, T)>(), Ok(Some(_))).into()
    }
    let (mut rng, mut decoded) = (StdRng::seed_from_u64(1), 0);
    for round in 0..fuzz::rounds() {
        let message = fuzz::mutate(&sound[round % sound.len()], &mut rng);
        let frame = [&(message.len() as u32).to_le_bytes(), message.as_slice()].concat();
        let frame = if round % 10 == 0 { [&[0], &fuzz::mutate(&frame, &mut rng)[..]].concat() } else { frame };
        decoded +=
            decodes::<LinkCall>(&frame).await + decodes::<LinkAnswer>(&frame).await + decodes::<Batch>(&frame).await;
        decoded += decodes::<PeerRequest>(&frame).await;
        decoded += decodes::<PeerResponse>(&frame).await;
    }
    assert!((fuzz::rounds() / 20..fuzz::rounds()).contains(&decoded), "{decoded} cases decoded");
}

/// What an eavesdropper sees of a secret sent between holders of these secrets, if both ends accept.
async fn overhear(client: &str, server: &str) -> Option<Vec<u8>> {
    let [client, server] = [client, server].map(|secrets| PeerTls::new(&secrets.parse().unwrap()).unwrap());
    let ((near, tap), mut heard) = (duplex(1 << 16), Vec::new());
    let (reader, writer) = tokio::io::split(tap);
    let (copy, mut copies) = tokio::sync::mpsc::channel(100);
    let far = tokio::io::join(
        tokio_util::io::InspectReader::new(reader, move |bytes: &[u8]| drop(copy.try_send(bytes.to_vec()))),
        writer,
    );
    let send = async { client.connect(near).await?.write_all(b"a card number").await };
    let receive = async { server.accept(far).await?.read_exact(&mut [0; 13]).await };
    let (sent, received) = tokio::join!(send, receive);
    sent.and(received).ok()?;
    while let Some(bytes) = copies.recv().await {
        heard.extend(bytes);
    }
    Some(heard)
}

#[tokio::test]
async fn the_peer_link_is_encrypted_and_needs_the_secret_at_both_ends() {
    let (old, new) = ("the-old-cluster-secret", "the-new-cluster-secret");
    let heard = overhear(old, old).await.unwrap();
    assert!(heard.len() > 200 && !heard.windows(4).any(|window| window == b"card"));
    assert!(overhear(&format!("{new} {old}"), &format!("{old},{new}")).await.is_some(), "each accepts the other's");
    assert!(overhear(&format!("{new} {old}"), old).await.is_none(), "the server checks the client");
    assert!(overhear(old, &format!("{new} {old}")).await.is_none(), "the client checks the server");
}

#[test]
fn secrets_are_read_as_people_save_them() {
    let secrets: Secrets = "\u{feff} 0123456789abcdef\r\nfedcba9876543210\r\n".parse().unwrap();
    assert_eq!(secrets.first(), "0123456789abcdef");
    assert!(secrets.accepts(b"fedcba9876543210") && !secrets.accepts(b"0123456789abcde") && !secrets.accepts(b""));
    assert_eq!("too short".parse::<Secrets>(), Err(InvalidSecret::TooShort));
    assert!(!format!("{secrets:?}").contains("0123"));
}
