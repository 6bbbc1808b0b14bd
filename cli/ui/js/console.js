// A machine's serial console, in xterm.js. It is attached only on request, as a line takes one reader at a time.

import { h } from './dom.js';
import { socketAt } from './feed.js';
import { panel, prose, state, title } from './parts.js';
import { pathOf, sentence } from './words.js';

const OPTIONS = {
  fontFamily: 'ui-monospace, "SF Mono", "Cascadia Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  lineHeight: 1.15,
  scrollback: 5000,
  theme: { background: '#101315', foreground: '#d9dee1' },
  // A guest can mark its output as a link. It stays text.
  linkHandler: { activate() {} },
};

const isDetachKey = (event) => event.ctrlKey && event.key === ']';

export class SerialConsole {
  #machine;
  #redraw;
  #standing = 'detached';
  /** Why it is no longer attached, unless the user chose that. */
  #ending;
  #socket;
  #terminal;
  #resizes;
  #isClosed = false;

  constructor(machine, redraw) {
    this.#machine = machine;
    this.#redraw = redraw;
  }

  draw(mayAttach) {
    const isDetached = this.#standing === 'detached';
    const onclick = () => (isDetached ? this.#attach() : this.#detach());
    const { cols, rows } = this.#terminal ?? {};
    const hint = this.#standing === 'attached' && `Enter brings a prompt, and Ctrl-] detaches. The size is ${cols} × ${rows}.`;
    const idle = mayAttach ? 'Attach to see its last output, and to type.' : 'A console can show secrets, so it takes an admin.';
    return panel(
      'console',
      [title('Serial console'), state(this.#standing), h('div.buttons', h('button', { disabled: !mayAttach, onclick }, isDetached ? 'Attach' : 'Detach'))],
      h('div.glass', h('div.screen', { foreign: true })),
      h('p.caption.quiet', { role: 'status' }, this.#ending ? h('span.toned', { 'data-tone': 'bad' }, prose(sentence(this.#ending))) : hint || (isDetached && idle)),
    );
  }

  close() {
    this.#isClosed = true;
    this.#detach();
    this.#resizes?.disconnect();
    this.#terminal?.dispose();
  }

  async #attach() {
    this.#become('attaching');
    try {
      await Promise.all([import('../xterm/xterm.js'), import('../xterm/addon-fit.js')]);
    } catch {
      return this.#detach('`steading ui` does not answer');
    }
    if (this.#isClosed || this.#standing !== 'attaching' || this.#socket) return;
    this.#terminal ??= this.#openTerminal();
    this.#terminal.reset();
    this.#socket = Object.assign(socketAt(`machines/${pathOf(this.#machine)}/console`), {
      binaryType: 'arraybuffer',
      onmessage: ({ data }) => (typeof data === 'string' ? this.#hear(JSON.parse(data)) : this.#terminal.write(new Uint8Array(data))),
      onclose: () => this.#detach('the connection to `steading ui` was lost'),
    });
  }

  #hear({ log, attached, ended }) {
    if (log) this.#terminal.write(`\x1b[38;5;246m${log.replaceAll('\n', '\r\n')}\x1b[0m`);
    if (ended !== undefined) this.#detach(ended);
    if (!attached) return;
    this.#become('attached');
    this.#terminal.focus();
  }

  #detach(ending) {
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.#socket = undefined;
    // The terminal would otherwise keep every key, Tab included.
    if (document.activeElement === this.#terminal?.textarea) document.querySelector('.console button')?.focus();
    this.#become('detached', ending);
  }

  #become(standing, ending) {
    this.#standing = standing;
    this.#ending = ending;
    this.#redraw();
  }

  #openTerminal() {
    const [terminal, fit] = [new globalThis.Terminal(OPTIONS), new globalThis.FitAddon.FitAddon()];
    const screen = document.querySelector('.console .screen');
    terminal.loadAddon(fit);
    terminal.open(screen);
    fit.fit();
    this.#resizes = new ResizeObserver(() => fit.fit());
    this.#resizes.observe(screen);
    terminal.onResize(this.#redraw);
    terminal.onData((keys) => this.#standing === 'attached' && this.#socket.send(new TextEncoder().encode(keys)));
    terminal.attachCustomKeyEventHandler((event) => {
      if (isDetachKey(event)) this.#detach();
      return this.#standing === 'attached';
    });
    return terminal;
  }
}
