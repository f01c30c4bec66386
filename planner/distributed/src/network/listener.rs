//! Accepts connections. Nothing is read from a peer before the TLS handshake has proved that it has the secret.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use super::Trust;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1000;
/// The pause after a failed accept, which is most likely for want of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Returns the connections of the peers that have the secret. It must be called inside a runtime.
pub(crate) fn admitted(
    listener: TcpListener,
    trust: Trust,
) -> mpsc::Receiver<(TlsStream<TcpStream>, SocketAddr)> {
    let (sender, receiver) = mpsc::channel(1);
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    tokio::spawn(async move {
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(cause) => {
                    tracing::warn!("could not accept a connection: {cause}");
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            _ = super::configure_socket(&socket);
            let handshake = trust.acceptor.accept(socket);
            let sender = sender.clone();
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, handshake).await {
                    Ok(Ok(stream)) => _ = sender.send((stream, peer)).await,
                    // A health check connects and leaves.
                    Ok(Err(cause)) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {}
                    _ => tracing::warn!("refused {peer}, which did not prove that it has the node_secret"),
                }
                drop(permit);
            });
        }
    });
    receiver
}
