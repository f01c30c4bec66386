//! Connections to workers' shuffle ports, for the tasks and servers that fetch rows from them.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use dashmap::DashMap;
use tonic::transport::Endpoint;

use super::Trust;

/// If connections to this many workers accumulate, all of them are closed and opened again as needed.
const MAX_PEERS: usize = 1024;

/// Keeps one connection to each worker. HTTP/2 lets any number of fetches share it.
pub(crate) struct ShuffleClients {
    trust: Trust,
    silence: Duration,
    open: DashMap<(String, u16), BallistaClient>,
}

impl ShuffleClients {
    /// A fetch fails once its worker has been silent for about `silence`.
    pub(crate) fn new(trust: Trust, silence: Duration) -> Self {
        Self { trust, silence, open: DashMap::new() }
    }

    pub(crate) async fn to(&self, host: &str, port: u16) -> Result<BallistaClient> {
        let peer = (host.to_owned(), port);
        if let Some(client) = self.open.get(&peer) {
            return Ok(client.value().clone());
        }
        let tls = self.trust.for_shuffle.clone().timeout(self.silence);
        let silence = self.silence;
        let secured = BallistaConfigGrpcEndpoint::new(Arc::new(move |endpoint: Endpoint| {
            let endpoint = endpoint.connect_timeout(silence).tcp_nodelay(true);
            Ok(endpoint
                .http2_keep_alive_interval(silence / 4)
                .keep_alive_timeout(silence)
                .tls_config(tls.clone())?)
        }));
        let sizes = GrpcClientConfig::default();
        let tries = 1;
        let pause_ms = 0;
        let client = BallistaClient::try_new(
            host,
            port,
            sizes.max_message_size,
            true,
            Some(Arc::new(secured)),
            tries,
            pause_ms,
            sizes.initial_connection_window_size,
            sizes.initial_stream_window_size,
        )
        .await?;
        if self.open.len() >= MAX_PEERS {
            self.open.clear();
        }
        self.open.insert(peer, client.clone());
        Ok(client)
    }
}

#[async_trait::async_trait]
impl BallistaClientPool for ShuffleClients {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        _: &GrpcClientConfig,
        _: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        // A broken connection reconnects when it is next used.
        Ok(PooledClient::new(self.to(host, port).await?, Box::new(drop)))
    }

    async fn evict_idle(&self) {}
}

impl std::fmt::Debug for ShuffleClients {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ShuffleClients")
    }
}
