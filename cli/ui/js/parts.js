// What several pages are made of.

import { h } from './dom.js';
import { ago, fullName, moment, pathOf } from './words.js';

const TONES = {
  good: ['online', 'running', 'healthy', 'serving', 'succeeded', 'reached', 'live', 'attached'],
  busy: ['pending', 'creating', 'updating', 'deleting', 'restoring', 'in progress'],
  warn: ['unknown', 'paused', 'degraded', 'stale', 'unfinished', 'troubled'],
  bad: ['offline', 'unreachable', 'absent', 'failed', 'unhealthy', 'disconnected'],
};

export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? 'idle';

/** A state in a word, with a mark whose shape and colour repeat it. */
export const state = (word, tone = toneOf(word)) => h('span.state', { 'data-tone': tone }, word);

/** A machine that is running is well, and a run that is running is not done. */
export const runState = (run) => state(run.state === 'running' ? 'in progress' : run.state);

export const machineLink = (machine) =>
  h(
    'a.name',
    { href: `#/machines/${pathOf(machine)}`, title: fullName(machine) },
    h('span.quiet', `${machine.stack}/`),
    machine.name,
  );

export const runLink = (id, text = `Run ${id}`) => h('a.name', { href: `#/runs/${Number(id)}` }, text);

export const when = (time) => h('time', { datetime: time, title: moment(time) }, ago(time));

/** Messages put commands and names between backticks. */
export const prose = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h('code', part) : part));

export const panel = (name, heading, ...content) =>
  h(`section.panel.${name}`, { key: name }, h('div.heading', heading), content);

export const title = (text, aside) => [h('h2', text), aside !== undefined && h('span.quiet', aside)];

export const empty = (text) => h('p.empty', prose(text));

export const banner = (tone, ...content) => h('div.banner', { 'data-tone': tone, role: 'alert' }, content);

/** `columns` maps each column's class to its heading, and `cells` gives a row's cells in that order. */
export function table(columns, rows, keyOf, cells) {
  const classes = Object.keys(columns);
  const row = (item) => h('tr', { key: keyOf(item) }, cells(item).map((cell, at) => h(`td.${classes[at]}`, cell)));
  return h(
    'table',
    h('thead', h('tr', classes.map((name) => h(`th.${name}`, { scope: 'col' }, columns[name])))),
    h('tbody', rows.map(row)),
  );
}

/** Pairs of a name and its value. Those without one are left out. */
export const facts = (pairs) =>
  h('dl', pairs.filter(([, value]) => value).map(([name, value]) => h('div', { key: name }, h('dt', name), h('dd', value))));
