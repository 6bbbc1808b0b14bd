//! What all nodes share, and a running system's hold on it.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::config::Config;
use crate::factory::Factory;
use crate::faults::Faults;
use crate::journal::{Busy, Stopwatch};
use crate::world::{Node, World};
use crate::{Controls, Delays, Fact, Options};

pub fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has all methods of [`Controls`]. Dropping it ends its nodes and their programs.
pub struct Simulator {
    controls: Controls,
    runtime: Option<Runtime>,
}

impl Simulator {
    pub fn start(options: Options) -> io::Result<Self> {
        let tools = options.tools.ok_or_else(|| io::Error::other("STEADING_TEST_TOOLS is not set; use `tests/run`"))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let sim = Sim {
            tools,
            runtime: runtime.handle().clone(),
            factory: Factory::start(options.factory)?,
            delays: Mutex::new(options.delays),
            faults: Mutex::default(),
            stopwatch: Arc::default(),
            world: Mutex::default(),
            changed: watch::Sender::new(()),
        };
        Ok(Self { controls: Controls { sim: sim.into() }, runtime: Some(runtime) })
    }
}

impl std::ops::Deref for Simulator {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        &self.controls
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // A test's hook may never return.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(5));
        }
    }
}

pub struct Sim {
    pub tools: PathBuf,
    pub runtime: Handle,
    pub factory: Arc<Factory>,
    pub delays: Mutex<Delays>,
    pub faults: Mutex<Faults>,
    pub stopwatch: Arc<Mutex<Stopwatch>>,
    world: Mutex<World>,
    pub changed: watch::Sender<()>,
}

impl Sim {
    pub fn read<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        look(&held(&self.world))
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = held(&self.world);
        let result = change(&mut world);
        world.settle();
        self.changed.send_replace(());
        result
    }

    /// Wakes nobody.
    pub fn note(&self, node: &str, fact: Fact) {
        held(&self.world).note(node, fact);
    }

    pub fn delays(&self) -> Delays {
        *held(&self.delays)
    }

    pub fn busy(&self) -> Busy {
        Stopwatch::start(&self.stopwatch)
    }

    pub async fn spend(&self, pick: impl FnOnce(Delays) -> Duration) {
        let _busy = self.busy();
        tokio::time::sleep(pick(self.delays())).await;
    }
}

/// One boot of one node. Whatever is asked of it after that has ended fails as a lost connection would.
#[derive(Clone)]
pub struct System {
    pub sim: Arc<Sim>,
    pub name: String,
    pub stop: CancellationToken,
}

impl System {
    fn check(&self) -> Result<(), Status> {
        if self.stop.is_cancelled() { Err(Status::unavailable("connection reset by peer")) } else { Ok(()) }
    }

    pub fn read<T>(&self, look: impl FnOnce(&World, &Node) -> T) -> Result<T, Status> {
        self.sim.read(|world| self.check().map(|()| look(world, &world.nodes[&self.name])))
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut World, &str) -> T) -> Result<T, Status> {
        self.sim.update(|world| self.check().map(|()| change(world, &self.name)))
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Node) -> T) -> Result<T, Status> {
        self.update(|world, name| change(world.node(name)))
    }

    pub fn config(&self) -> Result<Arc<Config>, Status> {
        self.read(|_, node| node.boot.config.clone())?.ok_or_else(|| Status::failed_precondition("no config"))
    }

    pub async fn wait_for<T>(&self, mut look: impl FnMut(&World, &Node) -> Option<T>) -> Result<T, Status> {
        let mut changed = self.sim.changed.subscribe();
        loop {
            if let Some(found) = self.read(&mut look)? {
                return Ok(found);
            }
            changed.changed().await.ok();
        }
    }

    pub async fn until(&self, mut condition: impl FnMut(&World, &Node) -> bool) -> Result<(), Status> {
        self.wait_for(|world, node| condition(world, node).then_some(())).await
    }

    /// Runs until the power goes, at the latest.
    pub fn spawn<F>(&self, task: impl FnOnce(Self) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let (system, task) = (self.clone(), task(self.clone()));
        self.sim.runtime.spawn(async move {
            if let Some(Err(error)) = system.stop.run_until_cancelled(task).await
                && !system.stop.is_cancelled()
            {
                system.sim.note(&system.name, Fact::Trouble(format!("{error:#}")));
            }
        });
    }
}

pub fn random_uuid() -> String {
    let digits = format!("{:032x}", fastrand::u128(..));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}

/// Waits for the address, which another node may be about to give up.
pub async fn listen(address: std::net::SocketAddr) -> io::Result<tokio::net::TcpListener> {
    loop {
        match tokio::net::TcpListener::bind(address).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            bound => return bound,
        }
    }
}
