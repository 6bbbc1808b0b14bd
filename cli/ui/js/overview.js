// The page that says whether everything is all right.

import { concernsOf, sitesOf } from './concerns.js';
import { h } from './dom.js';
import { Feed } from './feed.js';
import { machinesPanel } from './machines.js';
import { balancersPanel, clustersPanel, controllersPanel, disksPanel, recentRunsPanel } from './panels.js';
import { prose } from './parts.js';
import { sitesPanel } from './sites.js';
import { count, pathOf, sentence } from './words.js';

const CONCERNS_SHOWN = 5;

export function overviewPage(redraw) {
  const feed = new Feed('overview', redraw);
  const healthFeeds = new Map();
  const healthOf = (cluster) => healthFeeds.get(pathOf(cluster));

  /** A cluster that is being changed is expected to be unwell, and its run says more. */
  function checkHealthOf(clusters) {
    const wanted = new Set(clusters.filter((cluster) => cluster.state === 'applied').map(pathOf));
    for (const path of wanted) if (!healthFeeds.has(path)) healthFeeds.set(path, new Feed(`clusters/${path}`, redraw));
    for (const [path, health] of healthFeeds) {
      if (wanted.has(path)) continue;
      health.close();
      healthFeeds.delete(path);
    }
  }

  function draw(view) {
    checkHealthOf(view.stale ? [] : view.clusters);
    const sites = sitesOf(view);
    const isChecking = [...healthFeeds.values()].some((health) => !health.view && !health.error);
    const doubt = feed.error || view.stale ? 'The present state is not known' : isChecking && 'Checking the clusters…';
    return [
      verdict(view, sites, concernsOf(view, sites, healthOf), doubt),
      h(
        'div.columns',
        h('div.wide', sitesPanel(sites, view.stale), clustersPanel(view, healthOf), machinesPanel(view.machines, redraw)),
        h('div.side', controllersPanel(view), recentRunsPanel(view), balancersPanel(view), disksPanel(view)),
      ),
    ];
  }

  return { name: 'Overview', feed, draw, close: () => checkHealthOf([]) };
}

function verdict(view, sites, concerns, doubt) {
  const needs = `${count(concerns.length, 'thing')} need${concerns.length === 1 ? 's' : ''} attention`;
  const states = [...Map.groupBy(view.machines, (machine) => machine.state)].sort(([one], [other]) => one.localeCompare(other));
  const totals = [
    count(sites.length, 'site'),
    count(view.hosts.length, 'host'),
    count(view.machines.length, 'machine'),
    states.map(([state, machines]) => `${machines.length.toLocaleString('en')} ${state}`).join(', '),
    view.runs.length && `${count(view.runs.length, 'run')} in progress`,
  ];
  const list = (some) =>
    h(
      'ul',
      some.map(({ tone, subject, text, href }) =>
        h('li.state', { key: subject, 'data-tone': tone }, h('span', h(href ? 'a.name' : 'b', { href }, subject), prose(sentence(` ${text}`)))),
      ),
    );
  const more = concerns.slice(CONCERNS_SHOWN);
  return h(
    'section.verdict',
    { 'data-tone': concerns[0]?.tone ?? (doubt ? 'idle' : 'good') },
    h('h1', { 'aria-live': 'polite' }, concerns.length ? needs : doubt || 'Everything is all right'),
    h('p.quiet', totals.filter(Boolean).join(' · ')),
    concerns.length > 0 && list(concerns.slice(0, CONCERNS_SHOWN)),
    more.length > 0 && h('details', h('summary', `${more.length} more`), list(more)),
  );
}
