// What in an overview needs the user's eye.

import { count, fullName, pathOf } from './words.js';

/** Each site with its hosts, and its machines by host. A cloud has no hosts. */
export function sitesOf({ hosts, machines, stale }) {
  const [hostsAt, machinesAt] = [hosts, machines].map((all) => Map.groupBy(all, (it) => it.site));
  return [...new Set([...hostsAt.keys(), ...machinesAt.keys()])].sort().map((name) => {
    const site = { name, hosts: hostsAt.get(name) ?? [], machines: machinesAt.get(name) ?? [] };
    const isSilent = site.hosts.length
      ? site.hosts.every((host) => !host.online)
      : site.machines.every((machine) => machine.state === 'unknown');
    const isTroubled = site.hosts.some((host) => !host.online || host.problem);
    return { ...site, state: stale ? 'unknown' : isSilent ? 'unreachable' : isTroubled ? 'degraded' : 'online' };
  });
}

/** Each is `[tone, text]`. */
export function remarksOn(machine) {
  return [
    machine.note && [machine.failed ? 'bad' : 'idle', machine.note],
    ...machine.drift.map((drift) => ['warn', `drift: ${drift}`]),
    machine.awaits_restart.length && ['warn', `awaits a restart: ${machine.awaits_restart.join(', ')}`],
  ].filter(Boolean);
}

const isAmiss = (machine) => machine.state === 'paused' || remarksOn(machine).some(([tone]) => tone !== 'idle');

export const needsAttention = (machine) => machine.state === 'unknown' || isAmiss(machine);

/** What a cluster's health report finds wrong, in sentences. */
export const problemsOf = (health) => [
  ...health.problems,
  ...health.nodes.flatMap((node) => node.problems.map((problem) => `${node.name}: ${problem}`)),
];

/** Each is `{tone, subject, text, href?}`, the worst first. `healthOf` gives a cluster's feed, if it has one. */
export function concernsOf(view, sites, healthOf) {
  const all = [
    view.paused && {
      tone: 'bad',
      subject: 'The controllers',
      text: 'are paused after a recovery. Once the hosts are online, run `steading controller resume`',
    },
    view.controllers.filter((it) => !it.online).map((it) => ({ tone: 'bad', subject: `Controller ${it.name}`, text: 'is offline' })),
    // Without a quorum nothing is known of the hosts.
    !view.stale && sites.map(aboutSite),
    !view.stale && view.clusters.map((cluster) => aboutCluster(cluster, healthOf(cluster))),
    !view.stale && view.load_balancers.map(aboutBalancer),
    view.machines.filter(isAmiss).map(aboutMachine),
    aboutRuns(view),
  ];
  const concerns = all.flat(2).filter(Boolean);
  return [...concerns.filter((it) => it.tone === 'bad'), ...concerns.filter((it) => it.tone !== 'bad')];
}

function aboutSite({ name, state, hosts, machines }) {
  const unknown = (some) => (some.length ? `, so nothing is known of ${count(some.length, 'machine')}` : '');
  if (state === 'unreachable') return { tone: 'bad', subject: `Site ${name}`, text: `is unreachable${unknown(machines)}` };
  const silentHosts = new Set(hosts.filter((host) => !host.online || host.problem));
  const explained = new Set([...silentHosts].map((host) => host.name));
  const others = machines.filter((machine) => machine.state === 'unknown' && !explained.has(machine.host));
  return [
    ...[...silentHosts].map((host) => ({
      tone: 'bad',
      subject: `Host ${host.name}`,
      text: host.online ? `has a problem: ${host.problem}` : `is offline${unknown(machines.filter((it) => it.host === host.name))}`,
    })),
    others.length && { tone: 'warn', subject: `Site ${name}`, text: `gives no word of ${count(others.length, 'machine')}` },
  ];
}

function aboutCluster(cluster, feed) {
  const subject = `Cluster ${fullName(cluster)}`;
  if (cluster.state === 'unfinished') return { tone: 'bad', subject, text: `is unfinished: ${cluster.note}` };
  if (feed?.error) return { tone: 'warn', subject, text: `cannot be checked: ${feed.error}` };
  return feed?.view?.healthy === false && { tone: 'bad', subject, text: `is not healthy: ${problemsOf(feed.view)[0]}` };
}

function aboutBalancer(balancer) {
  const isAmiss = ['degraded', 'failed', 'unknown'].includes(balancer.state);
  const text = `is ${balancer.state}${balancer.note && `: ${balancer.note}`}`;
  return isAmiss && { tone: balancer.state === 'degraded' ? 'warn' : 'bad', subject: `Load balancer ${fullName(balancer)}`, text };
}

function aboutMachine(machine) {
  const [tone, text] = remarksOn(machine).find(([tone]) => tone !== 'idle') ?? ['warn', 'is paused'];
  return { tone, subject: fullName(machine), text: text.replace(/^drift:/, 'has drifted:'), href: `#/machines/${pathOf(machine)}` };
}

/** A failure counts until its stack has another run. */
function aboutRuns({ history }) {
  const latest = [...new Map(history.map((run) => [run.stack, run])).values()];
  return latest
    .filter((run) => run.state === 'failed')
    .map((run) => ({ tone: 'bad', subject: `Run ${run.id}`, text: `of stack ${run.stack} failed`, href: `#/runs/${run.id}` }));
}
