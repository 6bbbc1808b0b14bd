//! A steady load. Members say their names, and then echo.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use steading_tests::Host;

const PATIENCE: Duration = Duration::from_secs(60);
/// An emulated balancer has other work too.
const PACE: Duration = Duration::from_millis(70);

pub struct Connection {
    pub member: String,
    stream: BufReader<TcpStream>,
}

impl Connection {
    /// From a thread on the host's network.
    fn dial(address: &str) -> io::Result<Self> {
        std::thread::sleep(PACE);
        let stream = TcpStream::connect_timeout(&address.parse().unwrap(), PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut connection = Self { member: String::new(), stream: BufReader::new(stream) };
        connection.member = connection.line()?;
        Ok(connection)
    }

    pub fn open(host: &Host<'_>, address: &str) -> io::Result<Self> {
        host.on_network(|| Self::dial(address))
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        if self.stream.read_line(&mut line)? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(line.trim().into())
        }
    }

    pub fn echo(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(b"ping\n")?;
        self.line().map(|line| assert_eq!(line, "ping"))
    }
}

/// The members that answer twenty connections, in order.
pub fn members(host: &Host<'_>, address: &str) -> String {
    let answers =
        (0..20).map(|_| Connection::open(host, address).map_or_else(|error| error.to_string(), |it| it.member));
    Vec::from_iter(answers.collect::<BTreeSet<_>>()).join(" ")
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Does the work while new connections are made at a steady pace, none of which may fail.
pub fn under_load(host: &Host<'_>, address: &str, work: impl FnOnce()) {
    let (is_over, outcomes) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            host.enter_network();
            while !is_over.load(Relaxed) {
                let outcome = Connection::dial(address).and_then(|mut connection| connection.echo());
                outcomes.lock().unwrap().push(outcome);
                // At the pace of a caller beside it, the two could each meet only one of two members.
                std::thread::sleep(2 * PACE);
            }
        });
        work();
    });
    let outcomes = outcomes.into_inner().unwrap();
    let failures: Vec<_> = outcomes.iter().filter(|outcome| outcome.is_err()).collect();
    assert!(failures.is_empty() && !outcomes.is_empty(), "of {}: {failures:?}", outcomes.len());
    eprintln!("{} connections, and none failed", outcomes.len());
}
