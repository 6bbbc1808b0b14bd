// One machine: its state, console, disks, snapshots and settings.

import { ACTIONS, send } from './actions.js';
import { remarksOn } from './concerns.js';
import { SerialConsole } from './console.js';
import { h } from './dom.js';
import { Feed } from './feed.js';
import { banner, empty, facts, panel, prose, runLink, runState, state, table, title, when } from './parts.js';
import { fullName, pathOf, sentence, size } from './words.js';

export function machinePage(redraw, stack, name) {
  const machine = { stack, name };
  const feed = new Feed(`machines/${pathOf(machine)}`, redraw);
  const serial = new SerialConsole(machine, redraw);
  /** Of the last action: `{isPending}`, or its answer. */
  let outcome = {};

  async function perform(action, snapshot) {
    const request = await action(machine, snapshot);
    if (!request) return;
    outcome = { isPending: true };
    redraw();
    outcome = await send(machine, request);
    // Snapshots are no part of the controllers' state, so no change is announced.
    feed.refresh();
  }

  function dismiss() {
    outcome = {};
    redraw();
  }

  function draw(view) {
    const mayAct = view.user.role === 'admin';
    const button = (label, action, { isApt = true, snapshot } = {}) =>
      h('button', { disabled: !mayAct || !isApt || outcome.isPending, onclick: () => perform(action, snapshot) }, label);
    return [
      h(
        'div.masthead',
        h('h1', h('span.quiet', `${stack}/`), name),
        state(view.state),
        h(
          'div.buttons',
          !mayAct && h('span.quiet', 'A viewer can only look.'),
          button('Start', ACTIONS.start, { isApt: view.state !== 'running' }),
          button('Stop', ACTIONS.stop, { isApt: view.state !== 'stopped' }),
          button('Reboot', ACTIONS.reboot, { isApt: view.state !== 'stopped' }),
        ),
      ),
      h('div.summary', facts([['Site', view.site], ['Host', view.host], ['Addresses', view.addresses.join(', ')], ['vCPUs', view.cpus], ['Memory', size(view.memory)]])),
      report(outcome, view.history, dismiss),
      remarksOn(view).map(([tone, text]) => h('div.banner', { key: text, 'data-tone': tone }, prose(sentence(text)))),
      h(
        'div.columns',
        h('div.wide', serial.draw(mayAct), disksPanel(view.disks), snapshotsPanel(view, button)),
        h('div.side', panel('settings', title('Settings'), facts(Object.entries(view.settings)))),
      ),
    ];
  }

  return { name: fullName(machine), feed, draw, close: () => serial.close() };
}

/** It floats, as the button that was pressed may be anywhere on the page. */
function report({ isPending, refusal, run, notices = [] }, history, dismiss) {
  const known = history.find((it) => it.id === run) ?? { state: 'running' };
  const lines = [
    isPending && 'Working…',
    run && h('span.outcome', runLink(run), runState(known)),
    [refusal, ...notices].filter(Boolean).map((text) => h('p', prose(sentence(text)))),
  ];
  const close = !isPending && h('button', { onclick: dismiss }, 'Dismiss');
  return lines.flat().some(Boolean) && h('div.report', banner(refusal ? 'bad' : 'idle', h('div', lines), close));
}

function disksPanel(disks) {
  const columns = { what: 'Disk', amount: 'Size', storage: 'Storage', fate: 'Outlives the machine' };
  const cells = (disk) => [h('b', disk.name), disk.size > 0 && size(disk.size), disk.storage, disk.kept ? 'Yes' : 'No'];
  return panel('disks', title('Disks', disks.length), table(columns, disks, (disk) => disk.name, cells));
}

function snapshotsPanel({ snapshots, snapshot_times: times, state }, button) {
  const cells = (snapshot) => [
    h('b', snapshot),
    Object.hasOwn(times, snapshot) && times[snapshot] && when(times[snapshot]),
    h('div.buttons', button('Roll back', ACTIONS.rollBack, { snapshot }), button('Delete', ACTIONS.deleteSnapshot, { snapshot })),
  ];
  return panel(
    'snapshots',
    [title('Snapshots', snapshots.length), h('div.buttons', button('Take snapshot', ACTIONS.takeSnapshot))],
    snapshots.length
      ? table({ what: 'Snapshot', taken: 'Taken', controls: '' }, snapshots, (snapshot) => snapshot, cells)
      : empty(state === 'unknown' ? 'They are not known while its host is silent.' : 'It has none.'),
  );
}
