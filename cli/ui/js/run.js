// One run: what failed and why, and where the time went.

import { h } from './dom.js';
import { Feed } from './feed.js';
import { banner, facts, panel, prose, runState, table, title } from './parts.js';
import { stepName, timelinePanel } from './timeline.js';
import { capital, duration, moment, sentence } from './words.js';

const TICK = 1000;
const FAILURES_OPEN = 3;

export function runPage(redraw, id) {
  const feed = new Feed(`runs/${id}`, redraw);
  const isGoing = () => feed.isCurrent && feed.view.state === 'running';
  const ticking = setInterval(() => isGoing() && redraw(), TICK);
  const timeline = { showsAll: false, redraw };

  function draw(view) {
    const run = isGoing() ? advanced(view, Date.now() - feed.heard) : view;
    const done = run.steps.filter((step) => step.outcome === 'reached').length;
    return [
      h('div.masthead', h('h1', `Run ${run.id}`), runState(run)),
      h(
        'div.summary',
        facts([
          ['Stack', run.stack],
          ['Command', run.command],
          ['By', run.author],
          ['Started', moment(run.started)],
          [run.state === 'running' ? 'So far' : 'Took', duration(run.duration_ms)],
          ['Steps done', `${done} of ${run.steps.length}`],
        ]),
      ),
      run.offline_hosts.length > 0 && banner('warn', `Work is waiting for ${run.offline_hosts.map((host) => `host ${host}`).join(', ')}.`),
      failuresPanel(run),
      timelinePanel(run, timeline),
      pathPanel(run),
    ];
  }

  return { name: `Run ${id}`, feed, draw, close: () => clearInterval(ticking) };
}

/** Nothing is announced while work only goes on, so the bars grow by this computer's clock. */
function advanced(run, milliseconds) {
  const end = run.duration_ms + milliseconds;
  const steps = run.steps.map((step) => ({ ...step, spans: step.spans.map((it) => (it.open ? { ...it, ended_ms: end } : it)) }));
  return { ...run, duration_ms: end, steps };
}

function failuresPanel(run) {
  const failed = run.steps.filter((step) => step.outcome === 'failed');
  const failure = (step, index) =>
    h(
      'div.failure',
      { key: index },
      h('p.state', { 'data-tone': 'bad' }, h('span', stepName(run, step), ' ', h('span.quiet', step.change.host && `on ${step.change.host}`))),
      h('p.reason', prose(sentence(step.message))),
      step.console && h('details', { open: index < FAILURES_OPEN }, h('summary', 'The end of its console log'), h('pre', { tabindex: 0 }, step.console)),
    );
  return failed.length > 0 && panel('failures', title('Failures', failed.length), failed.map(failure));
}

function pathPanel({ critical_path: path, duration_ms: whole }) {
  const columns = { what: 'Step', activity: 'Activity', from: 'From', took: 'Took', share: 'Share' };
  const cells = ({ kind, name, activity, began_ms: began, ended_ms: ended }) => [
    [h('span.quiet', `${kind.replaceAll('_', ' ')} `), h('b', name)],
    capital(activity),
    duration(began),
    duration(ended - began),
    `${Math.round((100 * (ended - began)) / (whole || 1))}%`,
  ];
  const heading = title('Critical path', 'the work that decided how long the run took');
  return path.length > 0 && panel('path', heading, table(columns, path, () => undefined, cells));
}
