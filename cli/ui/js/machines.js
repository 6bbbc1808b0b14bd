// The list of machines, and its filter.

import { needsAttention, remarksOn } from './concerns.js';
import { h } from './dom.js';
import { empty, machineLink, panel, state, table, title } from './parts.js';
import { count, fullName, size } from './words.js';

/** Laying out more than this at each key or update would be felt. */
const ROWS_AT_FIRST = 200;

const KINDS = {
  All: () => true,
  Attention: needsAttention,
  Running: (machine) => machine.state === 'running',
  Stopped: (machine) => machine.state === 'stopped',
};

const COLUMNS = { what: 'Machine', status: 'State', where: 'Host', address: 'Address', shape: 'Size', remarks: 'Notes' };

/** It outlasts a visit to a machine's page. */
const filter = { words: '', kind: 'All', rows: ROWS_AT_FIRST };

export function machinesPanel(machines, redraw) {
  const heading = title('Machines', machines.length.toLocaleString('en'));
  if (!machines.length) return panel('machines', heading, empty('There are none yet. `steading apply` makes them.'));
  const change = (to) => {
    Object.assign(filter, { rows: ROWS_AT_FIRST }, to);
    redraw();
  };
  const found = matching(machines);
  const shown = found.filter(KINDS[filter.kind]);
  const choice = (kind) =>
    h(
      'button',
      { 'aria-pressed': String(filter.kind === kind), onclick: () => change({ kind }) },
      kind,
      kind !== 'All' && h('span.quiet', found.filter(KINDS[kind]).length),
    );
  const search = h('input', {
    type: 'search',
    value: filter.words,
    placeholder: 'Filter  ( / )',
    'aria-label': 'Filter machines',
    oninput: ({ target }) => change({ words: target.value }),
    onkeydown: (event) => {
      if (event.key !== 'Enter') return;
      event.preventDefault();
      document.querySelector('.machines tbody a')?.focus();
    },
  });
  return panel(
    'machines',
    [heading, h('div.choices', Object.keys(KINDS).map(choice)), search],
    shown.length ? table(COLUMNS, shown.slice(0, filter.rows), fullName, cells) : empty('No machine matches.'),
    shown.length > filter.rows &&
      h('p.empty', h('button', { onclick: () => change({ rows: Infinity }) }, `Show all ${count(shown.length, 'machine')}`)),
  );
}

function matching(machines) {
  const words = filter.words.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return machines;
  return machines.filter((it) => {
    const remarks = remarksOn(it).map(([, text]) => text);
    const text = [fullName(it), it.state, it.host, it.site, ...it.addresses, ...remarks].join(' ').toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

function cells(machine) {
  const [address, ...others] = machine.addresses;
  return [
    machineLink(machine),
    state(machine.state),
    machine.host,
    h('span', { title: machine.addresses.join(', ') }, address, others.length > 0 && h('span.quiet', ` +${others.length}`)),
    machine.cpus > 0 && `${machine.cpus} vCPU, ${size(machine.memory)}`,
    remarksOn(machine).map(([tone, text]) => h('div.clipped.toned', { 'data-tone': tone, title: text }, text)),
  ];
}
