//! `tidewater` with no command: scales the cluster until it is told to stop.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tidewater_core::{Builder, Handle};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::configuration::watched::Watched;
use crate::configuration::{self, Address, Configuration, Rereader};
use crate::logging::Detail;
use crate::{Context, http};

/// On loopback, because the dashboard names workloads. Port 8086 is that of `externalgrpc` sidecars.
const DASHBOARD: (&str, u16) = ("127.0.0.1", 8087);

pub fn run(context: &Context) -> anyhow::Result<()> {
    // Seen before they are read, the files cannot change unnoticed in between.
    let mut watched = Watched::default();
    watched.add(context.loader().files());
    let configuration = context.load_with(None, Detail::Decisions)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), dry_run = configuration.settings.dry_run, "Tidewater starts");
    let inert = context.flags().inert();
    if !inert.is_empty() {
        tracing::info!("accepted without effect (`tidewater flags` says why): {}", inert.join(" "));
    }
    crate::block_on(scale(&configuration, watched, context))
}

async fn scale(configuration: &Configuration, watched: Watched, context: &Context) -> anyhow::Result<()> {
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let hangups = hangups().context("cannot listen for signals")?;
    let rereader = Rereader::start(context.loader().clone(), watched, configuration)?;
    let builder = builder(configuration, &rereader, context).await?;
    let probes = Arc::new(Probes::new(configuration.settings.health.max_startup_time));
    if let Some(listener) = listen(&configuration.process.address).await.context("--address")? {
        http::serve(listener, probes.clone().router());
    }
    let dashboard = dashboard_listener(configuration.process.dashboard_address.as_ref()).await?;

    let handle = tokio::select! {
        started = builder.start() => started?,
        () = signals.next() => return Ok(()),
    };
    probes.handle.get_or_init(|| handle.clone());
    configuration::follow(rereader, handle.clone(), hangups).context("cannot follow the settings' files")?;
    if let Some(listener) = dashboard {
        tracing::info!("the dashboard is at http://{}", listener.local_addr()?);
        tokio::spawn(crate::dashboard::serve(listener, &handle));
    }

    tokio::select! {
        stopped = handle.stopped() => return Ok(stopped?),
        () = signals.next() => tracing::info!("stopping"),
    }
    tokio::select! {
        () = handle.shutdown() => Ok(()),
        () = signals.next() => bail!("stopped by a second signal; the next leader settles any drain"),
    }
}

async fn builder(configuration: &Configuration, rereader: &Rereader, context: &Context) -> anyhow::Result<Builder> {
    let mut builder = Builder::with_cluster(configuration.cluster().await?, configuration.settings.clone());
    for (name, provider) in rereader.providers(&configuration.providers) {
        builder = builder.shared_provider(name, provider);
    }
    if let Some(expander) = context.expander() {
        builder = builder.shared_expander(expander.clone());
    }
    Ok(builder)
}

async fn listen(address: &Address) -> anyhow::Result<Option<TcpListener>> {
    let Some((host, port)) = address.host_and_port() else { return Ok(None) };
    http::listen(host, port).await.map(Some).with_context(|| format!("cannot listen on {address}"))
}

/// An address that was asked for must work. The default one may be another's, as on the host's network.
async fn dashboard_listener(address: Option<&Address>) -> anyhow::Result<Option<TcpListener>> {
    if let Some(address) = address {
        return listen(address).await.context("--dashboard-address");
    }
    let (host, port) = DASHBOARD;
    let listener = http::listen(host, port).await.inspect_err(|error| {
        tracing::warn!("no dashboard: cannot listen on {host}:{port} ({error}); give --dashboard-address");
    });
    Ok(listener.ok())
}

/// Each SIGHUP, which asks for a reload. Left to its default, it would end the process with its Lease held.
fn hangups() -> std::io::Result<mpsc::Receiver<()>> {
    let (mut hangups, (requests, inbox)) = (signal(SignalKind::hangup())?, mpsc::sync_channel(1));
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            tracing::info!("SIGHUP: reading the settings again");
            // One that is waiting already stands for this one too.
            let _ = requests.try_send(());
        }
    });
    Ok(inbox)
}

/// SIGTERM, from kubelet, and SIGINT, from a terminal.
struct StopSignals([Signal; 2]);

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// `/health-check` and `/metrics`. They answer during the start too, so that a liveness probe does not cut it short.
struct Probes {
    handle: OnceLock<Handle>,
    began: Instant,
    max_startup_time: Duration,
}

impl Probes {
    fn new(max_startup_time: Duration) -> Self {
        Self { handle: OnceLock::new(), began: Instant::now(), max_startup_time }
    }

    fn router(self: Arc<Self>) -> Router {
        Router::new().route("/health-check", get(health)).route("/metrics", get(metrics)).with_state(self)
    }
}

async fn health(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let health = match probes.handle.get() {
        Some(handle) => handle.health(),
        None if probes.began.elapsed() > probes.max_startup_time => Err("the start has not finished".to_owned()),
        None => Ok(()),
    };
    health.map(|()| "OK").map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause))
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let text = probes.handle.get().map_or_else(|| "# EOF\n".to_owned(), Handle::metrics);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
