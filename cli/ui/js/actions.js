// What can be done to a machine, and what is asked first.

import { ask } from './dialog.js';
import { h } from './dom.js';
import { pathOf } from './words.js';

const force = (text) => h('label.check', h('input', { type: 'checkbox', name: 'force' }), text);

/** Each resolves to the request to make, or to null if the user backs out. */
export const ACTIONS = {
  start: async () => ({ action: 'start' }),

  async stop({ name }) {
    const answer = await ask({
      question: `Stop ${name}?`,
      explanation: 'It stays off, also through later applies, until it is started.',
      fields: force('Pull the plug, rather than ask it to shut down'),
      verb: 'Stop',
    });
    return answer && { action: 'stop', force: Boolean(answer.force) };
  },

  async reboot({ name }) {
    const answer = await ask({
      question: `Reboot ${name}?`,
      explanation: 'It shuts down and starts again, with any changes that await a restart.',
      fields: force('Pull the plug, rather than ask it to shut down'),
      verb: 'Reboot',
    });
    return answer && { action: 'reboot', force: Boolean(answer.force) };
  },

  async takeSnapshot({ name }) {
    const answer = await ask({
      question: `Take a snapshot of ${name}`,
      explanation: 'It holds the boot disk and the extra disks.',
      fields: h('label', 'Name', h('input', { name: 'snapshot', placeholder: 'By the time', autocomplete: 'off' })),
      verb: 'Take snapshot',
    });
    return answer && { action: 'take_snapshot', snapshot: answer.snapshot || null };
  },

  async rollBack({ name }, snapshot) {
    const pattern = name.replaceAll('.', '\\.');
    const answer = await ask({
      question: `Roll ${name} back to ${snapshot}?`,
      explanation: 'Whatever it has written to its disks since then will be lost.',
      fields: h('label', `Type ${name} to confirm`, h('input', { required: true, pattern, autocomplete: 'off' })),
      verb: 'Roll back',
      isDangerous: true,
    });
    return answer && { action: 'roll_back', snapshot };
  },

  async deleteSnapshot({ name }, snapshot) {
    const answer = await ask({
      question: `Delete snapshot ${snapshot}?`,
      explanation: `The disks of ${name} stay as they are now.`,
      verb: 'Delete',
      isDangerous: true,
    });
    return answer && { action: 'delete_snapshot', snapshot };
  },
};

/** Resolves to `{run?, notices?}`, or to `{refusal}`. */
export async function send(machine, request) {
  try {
    const options = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(request) };
    const response = await fetch(`api/machines/${pathOf(machine)}`, options);
    return response.ok ? await response.json() : { refusal: await response.text() };
  } catch {
    return { refusal: '`steading ui` does not answer, so this may or may not have been done' };
  }
}
