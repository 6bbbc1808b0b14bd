//! Carries connections from a host's loopback to the lab's, where they can be cut or held.

use super::api::{PORT, REGIONS, Service, lab_network};
use crate::Host;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

#[derive(Default)]
pub struct Switches {
    /// Connections are closed at the first byte.
    pub is_cut: bool,
    /// Requests that begin so get no further until this is unset.
    pub hold: Option<&'static str>,
    /// The first line of each request.
    pub requests: Vec<String>,
    has_ended: bool,
    listeners: Vec<TcpListener>,
}

#[derive(Default)]
pub struct Relay {
    switches: Mutex<Switches>,
    changed: Condvar,
}

impl Relay {
    pub fn switches(&self) -> MutexGuard<'_, Switches> {
        self.switches.lock().unwrap()
    }

    pub fn set(&self, change: impl FnOnce(&mut Switches)) {
        change(&mut self.switches());
        self.changed.notify_all();
    }

    pub fn end(&self) {
        self.set(|switches| {
            (switches.has_ended, switches.hold) = (true, None);
            for listener in switches.listeners.drain(..) {
                let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
            }
        });
    }

    pub fn listen_on(self: &Arc<Self>, host: &Host<'_>) {
        let services = [Service::Nova, Service::Neutron, Service::Glance, Service::Cinder, Service::Octavia];
        for port in REGIONS.iter().flat_map(|region| services.map(|it| it.port(region))).chain([*PORT]) {
            let listener = host.on_network(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap());
            self.switches().listeners.push(listener.try_clone().unwrap());
            let relay = self.clone();
            thread::spawn(move || {
                let network = File::open(lab_network()).unwrap();
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
                for client in listener.incoming().map_while(Result::ok) {
                    let relay = relay.clone();
                    thread::spawn(move || relay.carry(&client, port));
                }
            });
        }
    }

    fn carry(&self, client: &TcpStream, port: u16) -> io::Result<()> {
        let lab = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        [client, lab].iter().try_for_each(|stream| stream.set_nodelay(true))?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut { lab }, &mut { client });
                client.shutdown(Shutdown::Both)
            });
            let _ = self.pass_requests(client, lab);
            // What has been sent is still served.
            lab.shutdown(Shutdown::Write)
        })
    }

    fn pass_requests(&self, mut client: &TcpStream, mut lab: &TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 256 << 10];
        loop {
            let length = client.read(&mut buffer)?;
            let (bytes, mut switches) = (&buffer[..length], self.switches());
            if bytes.is_empty() || switches.is_cut || switches.has_ended {
                return Ok(());
            }
            let line = bytes.split(|byte| *byte == b'\r').next().and_then(|line| str::from_utf8(line).ok());
            switches.requests.extend(line.filter(|line| line.ends_with(" HTTP/1.1")).map(String::from));
            let is_held =
                |switches: &mut Switches| switches.hold.is_some_and(|start| bytes.starts_with(start.as_bytes()));
            drop(self.changed.wait_while(switches, is_held));
            lab.write_all(bytes)?;
        }
    }
}
