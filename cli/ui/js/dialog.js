// A question that must be answered before something is done.

import { h, render } from './dom.js';

/** Resolves to the fields' values by name, or to null if the user backs out. */
export function ask({ question, explanation, fields, verb, isDangerous }) {
  const dialog = document.createElement('dialog');
  dialog.ariaLabel = question;
  const close = (answer) => (event) => {
    event.preventDefault();
    dialog.close(answer);
  };
  render(
    dialog,
    h(
      'form',
      { onsubmit: close('yes') },
      h('h2', question),
      h('p.quiet', explanation),
      fields,
      h(
        'div.buttons',
        h('button', { type: 'button', onclick: close('') }, 'Cancel'),
        h(isDangerous ? 'button.danger' : 'button.primary', verb),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      resolve(dialog.returnValue ? Object.fromEntries(new FormData(dialog.firstChild)) : null);
      dialog.remove();
    };
  });
}
