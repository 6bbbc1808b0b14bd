// One live view from `steading ui`. A tab that nobody can see asks for nothing.

const RETRY = 3000;
/** Longer than the slowest reading and the rest before it. */
const SILENCE = 80000;

/** So that a page which was open before is drawn at once. */
const remembered = new Map();

export const socketAt = (path) => new WebSocket(`ws://${location.host}${location.pathname}api/${path}`);

export class Feed {
  /** Why `view` is out of date, if it is. */
  error = null;
  /** Whether `view` was read over the present connection. */
  isCurrent = false;
  #path;
  #changed;
  #socket;
  #timer;
  #isOpen = true;

  constructor(path, changed) {
    this.#path = path;
    this.#changed = changed;
    document.addEventListener('visibilitychange', this.#connect);
    this.#connect();
  }

  get view() {
    return remembered.get(this.#path)?.view;
  }

  /** When `view` was last known to be true. */
  get heard() {
    return remembered.get(this.#path)?.heard;
  }

  /** Reads it again now. */
  refresh() {
    if (this.#isOpen) this.#connect();
  }

  close() {
    this.#isOpen = false;
    document.removeEventListener('visibilitychange', this.#connect);
    this.#disconnect();
  }

  #disconnect() {
    clearTimeout(this.#timer);
    this.isCurrent = false;
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #connect = () => {
    this.#disconnect();
    if (document.hidden) return this.#changed();
    this.#socket = socketAt(`live/${this.#path}`);
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = this.#lose;
    this.#timer = setTimeout(this.#lose, SILENCE);
  };

  #receive({ view = this.view, error = null }) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#lose, SILENCE);
    if (error === null) remembered.set(this.#path, { view, heard: Date.now() });
    this.error = error;
    this.isCurrent = error === null;
    this.#changed();
  }

  #lose = () => {
    this.#disconnect();
    this.error = '`steading ui` does not answer. If it was started again, open the new address that it printed';
    this.#timer = setTimeout(this.#connect, RETRY);
    this.#changed();
  };
}
