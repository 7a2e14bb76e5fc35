//! The API under protection: it notes what it is sent, and answers as a test tells it to.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::rig::until;

/// By default it answers `201 {"id":N}` to its Nth request.
#[derive(Clone, Default)]
pub struct App {
    seen: Arc<Mutex<Vec<http::Request<Bytes>>>>,
    script: Arc<Mutex<VecDeque<oneshot::Receiver<Response>>>>,
}

/// A run that goes on until it is given its answer. If this is dropped the handler panics.
pub struct Stalled(oneshot::Sender<Response>);

impl Stalled {
    pub fn answer(self, response: impl IntoResponse) {
        assert!(self.0.send(response.into_response()).is_ok(), "the handler was cancelled");
    }
}

impl App {
    pub fn router(&self) -> Router {
        let app = self.clone();
        Router::new().fallback(move |request| app.handle(request))
    }

    async fn handle(self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return status(400).into_response() };
        let scripted = self.script.lock().unwrap().pop_front();
        self.seen.lock().unwrap().push(http::Request::from_parts(head, body));
        match scripted {
            Some(answer) => answer.await.expect("the test makes this handler panic"),
            None => (status(201), axum::Json(serde_json::json!({ "id": self.runs() }))).into_response(),
        }
    }

    /// Stalls the next run that has no answer planned.
    pub fn stall(&self) -> Stalled {
        let (sender, receiver) = oneshot::channel();
        self.script.lock().unwrap().push_back(receiver);
        Stalled(sender)
    }

    pub fn will(&self, response: impl IntoResponse) {
        self.stall().answer(response);
    }

    pub fn runs(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub async fn has_run(&self, runs: usize) {
        until(async || self.runs() == runs).await;
    }

    pub fn last(&self) -> http::Request<Bytes> {
        self.seen.lock().unwrap().last().expect("nothing ran").clone()
    }

    /// A header of the last request, or "" if it had none.
    pub fn got(&self, name: &str) -> String {
        crate::client::lines(self.last().headers(), name)
    }
}

pub fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

/// A body that is written while it is read. It ends when the sender is dropped.
pub fn live_body() -> (mpsc::Sender<io::Result<Bytes>>, Body) {
    let (sender, mut receiver) = mpsc::channel(4);
    (sender, Body::from_stream(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn serve(router: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// A port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
