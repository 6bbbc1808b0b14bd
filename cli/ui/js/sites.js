// Sites, and how full their hosts are.

import { h } from './dom.js';
import { empty, panel, state, title } from './parts.js';
import { count, size } from './words.js';

const NEARLY_FULL = 0.9;

export function sitesPanel(sites, isStale) {
  const none = empty('No host is enrolled. `steading token create agent` and `steading-agent join` add one.');
  return panel('sites', title('Sites', sites.length), sites.length ? sites.map((site) => siteRows(site, isStale)) : none);
}

function siteRows(site, isStale) {
  const machinesOn = Map.groupBy(site.machines, (machine) => machine.host);
  const host = (it) => hostRow(it, machinesOn.get(it.name)?.length ?? 0, isStale);
  const cloud = () => h('div.host', h('span', 'OpenStack'), h('span.quiet', count(site.machines.length, 'machine')));
  return h(
    'div.site',
    { key: site.name },
    h('div.place', h('h3', site.name), state(site.state)),
    h('div.hosts', site.hosts.length ? site.hosts.map(host) : cloud()),
  );
}

function hostRow(host, machines, isStale) {
  const silence = isStale ? 'unknown' : host.online ? host.problem : 'offline';
  return h(
    'div.host',
    { key: host.name },
    h('span.clipped', { title: host.name }, host.name, host.drained && h('span.tag', 'drained')),
    h('span.quiet', count(machines, 'machine')),
    silence
      ? h('span.silence', state(silence, isStale ? 'warn' : 'bad'))
      : [
          meter('Memory', host.memory_in_use / host.memory, `${size(host.memory_in_use)} of ${size(host.memory)}`, NEARLY_FULL),
          // Giving out more processors than there are is usual, and no warning.
          meter('vCPUs', host.cpus_in_use / host.cpus, `${host.cpus_in_use} on ${host.cpus}`, Infinity),
          h('span.free.quiet', host.storage_free > 0 && `${size(host.storage_free)} disk free`),
        ],
  );
}

function meter(name, share, text, limit) {
  const width = `${Math.min(share || 0, 1) * 100}%`;
  return h(
    'span.meter',
    { 'data-tone': share > limit ? 'warn' : 'good' },
    h('span.quiet', name),
    h('span', text),
    h('span.gauge', h('span', { style: { width } })),
  );
}
