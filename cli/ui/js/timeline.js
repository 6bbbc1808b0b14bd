// A run's steps as bars along one axis.

import { h } from './dom.js';
import { panel, state, title } from './parts.js';
import { count, duration, pathOf } from './words.js';

const ROWS_AT_FIRST = 200;
const MOST_TICKS = 7;
const TICK_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600];

export function stepName({ stack }, { change: { action, kind, name } }) {
  const href = kind === 'machine' && !['delete', 'release'].includes(action) && `#/machines/${pathOf({ stack, name })}`;
  return [h('span.quiet', `${action} ${kind.replaceAll('_', ' ')} `), h(href ? 'a.name' : 'b', { href }, name)];
}

/** `choice` is `{showsAll, redraw}`, and is the page's to keep. */
export function timelinePanel(run, choice) {
  const share = (milliseconds) => `${(100 * milliseconds) / (run.duration_ms || 1)}%`;
  const isShown = (step, index) => choice.showsAll || index < ROWS_AT_FIRST || step.critical || step.outcome === 'failed';
  const shown = run.steps.filter(isShown);
  const showAll = () => Object.assign(choice, { showsAll: true }).redraw();
  const interval = tickInterval(run.duration_ms);
  const ticks = Array.from({ length: Math.ceil((0.94 * run.duration_ms) / interval) }, (_, index) => index * interval);
  return panel(
    'timeline',
    [title('Timeline'), legend(run)],
    h('div.step.axis', { 'aria-hidden': 'true' }, h('div.track', ticks.map((at) => h('span', { style: { left: share(at) } }, duration(at))))),
    h('ul', shown.map((step) => row(run, step, share, share(interval)))),
    shown.length < run.steps.length && h('p.empty', h('button', { onclick: showAll }, `Show all ${count(run.steps.length, 'step')}`)),
  );
}

function tickInterval(whole) {
  const least = whole / MOST_TICKS / 1000;
  return 1000 * (TICK_SECONDS.find((seconds) => seconds >= least) ?? 3600 * Math.ceil(least / 3600));
}

function legend({ steps }) {
  const spans = steps.flatMap((step) => step.spans).sort((one, other) => one.began_ms - other.began_ms);
  const activities = new Set(spans.map((span) => span.activity));
  const keys = [...activities].map((activity) => h('span', { key: activity }, h('span.bar', { 'data-activity': activity }), activity));
  return h('div.legend', keys, keys.length > 0 && h('span', h('span.bar', { 'data-critical': true }), 'critical path'));
}

function row(run, step, share, backgroundSize) {
  const bar = ({ activity, began_ms: began, ended_ms: ended, critical }) => {
    const label = `${activity}, ${duration(ended - began)}${critical ? ', on the critical path' : ''}`;
    const style = { left: share(began), width: share(ended - began) };
    return h('span.bar', { 'data-activity': activity, 'data-critical': critical, role: 'img', title: label, style });
  };
  const isAtWork = step.spans.some((span) => span.open);
  const pending = run.state !== 'running' ? state('not done') : isAtWork ? state('working', 'busy') : state('waiting');
  const outcome = { pending, reached: state('done', 'good') }[step.outcome] ?? state(step.outcome);
  return h(
    'li.step',
    h('div.label.clipped', stepName(run, step), h('span.quiet', step.change.host && ` on ${step.change.host}`)),
    h('div.track', { style: { backgroundSize } }, step.spans.map(bar)),
    h('div.took.quiet', step.spans.length > 0 && duration(step.spans.at(-1).ended_ms - step.spans[0].began_ms)),
    outcome,
    step.outcome !== 'failed' && step.message && step.message !== step.spans.at(-1)?.activity && h('div.message.clipped.quiet', { title: step.message }, step.message),
  );
}
