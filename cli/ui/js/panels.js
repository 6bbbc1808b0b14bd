// The overview's shorter lists.

import { problemsOf } from './concerns.js';
import { h } from './dom.js';
import { empty, panel, runLink, runState, state, table, title, when } from './parts.js';
import { count, fullName, size } from './words.js';

const RECENT_RUNS = 5;

/** A name with its state, and lines about it below. */
const entry = (key, name, status, ...lines) =>
  h('li', { key }, h('span.clipped', name), status, lines.flat().map((line) => line && h('span.line.quiet', line)));

export function controllersPanel({ controllers, quorum, backed_up: backedUp }) {
  const item = (it) =>
    entry(
      it.name,
      [h('b', it.name), it.leader && h('span.tag.leader', 'leader'), !it.voter && h('span.tag', 'learner')],
      state(it.online ? 'online' : 'offline'),
      `${it.site} · ${it.address || 'dials out'}`,
    );
  return panel(
    'controllers',
    title('Controllers', controllers.length),
    h('ul.entries', controllers.map(item)),
    h('div.quorum', quorum.map((sentence) => h('p', sentence)), h('p.quiet', backedUp ? ['Backed up ', when(backedUp), '.'] : 'Never backed up.')),
  );
}

export function recentRunsPanel({ history }) {
  const item = (run) =>
    entry(run.id, [runLink(run.id), ` · ${run.stack}`], runState(run), [[`${run.command} by ${run.author} · `, when(run.started)]]);
  return panel(
    'recent',
    [title('Runs'), h('a.more', { href: '#/runs' }, 'History')],
    history.length ? h('ul.entries', history.slice(-RECENT_RUNS).reverse().map(item)) : empty('There has been no run.'),
  );
}

export function clustersPanel({ clusters, stale }, healthOf) {
  const columns = { what: 'Cluster', status: 'Health', nodes: 'Nodes', versions: 'Versions', remarks: 'Quorum and problems' };
  const cells = (cluster) => {
    const feed = healthOf(cluster);
    const health = feed?.error ? undefined : feed?.view;
    const word = health ? (health.healthy ? 'healthy' : 'unhealthy') : feed ? 'checking' : cluster.state;
    const notes = [cluster.note, feed?.error, ...(health ? problemsOf(health) : [])].filter(Boolean);
    return [
      [h('b', h('span.quiet', `${cluster.stack}/`), cluster.name), h('div.clipped.quiet', { title: cluster.endpoint }, cluster.endpoint)],
      state(stale || feed?.error ? 'unknown' : word),
      [h('div', count(cluster.control_planes, 'control plane')), h('div', count(cluster.workers, 'worker'))],
      [h('div', cluster.distribution), h('div.quiet', cluster.kubernetes && `Kubernetes ${cluster.kubernetes}`)],
      [...notes.map((note) => h('div.clipped', { title: note }, note)), h('div.survives.quiet', cluster.quorum)],
    ];
  };
  return clusters.length > 0 && panel('clusters', title('Clusters', clusters.length), table(columns, clusters, fullName, cells));
}

export function balancersPanel({ load_balancers: balancers }) {
  const port = ({ port, members }) => {
    const states = Object.values(members);
    // Octavia does not tell how any member is.
    if (states.every((it) => it === 'unknown')) return `Port ${port}: ${count(states.length, 'member')}`;
    return `Port ${port}: ${states.filter((it) => it === 'up').length} of ${states.length} up`;
  };
  const item = (it) =>
    entry(
      fullName(it),
      h('b', fullName(it)),
      state(it.state),
      [it.addresses.join(', '), it.served_by].filter(Boolean).join(' · '),
      it.ports.map(port),
      it.note,
    );
  return balancers.length > 0 && panel('balancers', title('Load balancers', balancers.length), h('ul.entries', balancers.map(item)));
}

export function disksPanel({ kept_disks: disks }) {
  const item = (it) => entry(fullName(it), h('b', fullName(it)), h('span', size(it.size)), `${it.host} · ${it.storage}`);
  return disks.length > 0 && panel('kept', title('Kept disks', disks.length), h('ul.entries', disks.map(item)));
}
