//! A user who takes one stack after another through its life, and checks the hosts after each step.

use crate::lan_spec;
use std::collections::BTreeMap;
use steading_tests::{Host, Outcome};

/// How many machines a stack has after each step. With none, it is destroyed.
const LIFE: [usize; 4] = [2, 4, 1, 0];

/// Each VM's host and UUID, by name.
pub type Census = BTreeMap<String, (&'static str, String)>;

/// No name is ever used again, so one that is on two hosts is a machine that exists twice.
#[track_caller]
pub fn census(hosts: &[&Host<'_>], prefix: &str) -> Census {
    let mut census = Census::new();
    for host in hosts {
        for (name, uuid) in host.defined().into_iter().filter(|(name, _)| name.starts_with(prefix)) {
            let twin = census.insert(name.clone(), (host.name, uuid));
            assert_eq!(twin, None, "{name} is on {} as well", host.name);
        }
    }
    census
}

pub fn stack_spec(stack: &str, machines: &str) -> String {
    lan_spec(machines)
        .replace("name: s\n", &format!("name: {stack}\n"))
        .replace("libvirt/p", &format!("libvirt/{stack}"))
}

pub struct Operator<'a> {
    desk: &'a Host<'a>,
    hosts: &'a [&'a Host<'a>],
    pub steps: usize,
    pub attempts: usize,
    /// The present stack's machines, after the last step.
    made: Census,
}

impl<'a> Operator<'a> {
    pub fn new(desk: &'a Host<'a>, hosts: &'a [&'a Host<'a>]) -> Self {
        Self { desk, hosts, steps: 0, attempts: 0, made: Census::new() }
    }

    /// Tries the next step once. One that fails is tried again, as a user would.
    pub fn act(&mut self) {
        let (stack, count) = (format!("s{}", self.steps / LIFE.len()), LIFE[self.steps % LIFE.len()]);
        self.desk.write("s.yaml", stack_spec(&stack, &format!("web: {{count: {count}}}")));
        let command = if count == 0 { format!("destroy {stack}") } else { "apply s.yaml --allow-destroy".into() };
        let Outcome { code, stderr, .. } = self.desk.run(&format!("timeout 240 steading {command} --yes"));
        self.attempts += 1;
        assert!(matches!(code, Some(0 | 1 | 3 | 4)), "`{command}` ended with {code:?}:\n{stderr}");
        // An earlier attempt may have got through unacknowledged.
        if code == Some(0) || (count == 0 && stderr.contains("there is no stack")) {
            self.verify(&stack, count);
            self.steps += 1;
        } else {
            println!(
                "    {stack} with {count}: {}",
                stderr.lines().find(|line| line.starts_with("error")).or(stderr.lines().last()).unwrap_or_default()
            );
        }
    }

    fn verify(&mut self, stack: &str, count: usize) {
        let found = census(self.hosts, &format!("{stack}-web-"));
        let wanted: Vec<_> = (0..count).map(|index| format!("{stack}-web-{index}")).collect();
        assert!(found.keys().eq(&wanted), "{stack} should have {count} machines: {found:?}");
        for (name, was) in &self.made {
            assert!(found.get(name).is_none_or(|is| is == was), "{name} was {was:?}, and is {:?}", found[name]);
        }
        self.made = found;
    }

    pub fn is_between_stacks(&self) -> bool {
        self.steps.is_multiple_of(LIFE.len())
    }
}
