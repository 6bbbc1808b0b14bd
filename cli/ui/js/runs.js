// The history: who applied what.

import { h } from './dom.js';
import { Feed } from './feed.js';
import { empty, panel, runLink, runState, table, title, when } from './parts.js';
import { capital, duration } from './words.js';

const COLUMNS = { run: 'Run', status: 'State', stack: 'Stack', command: 'Command', work: 'What', author: 'By', began: 'Started', took: 'Took' };

export function runsPage(redraw) {
  const draw = ({ history }) => [
    h('div.masthead', h('h1', 'Runs')),
    panel(
      'history',
      title('History', history.length),
      history.length ? table(COLUMNS, history.toReversed(), (run) => run.id, cells) : empty('There has been no run.'),
    ),
  ];
  return { name: 'Runs', feed: new Feed('runs', redraw), draw };
}

function cells(run) {
  const took = run.ended && new Date(run.ended) - new Date(run.started);
  return [
    runLink(run.id),
    runState(run),
    run.stack,
    run.command,
    h('span', { title: run.summary }, capital(run.summary)),
    run.author,
    when(run.started),
    // These times are in whole seconds.
    run.ended && (took < 1000 ? '< 1 s' : duration(took)),
  ];
}
