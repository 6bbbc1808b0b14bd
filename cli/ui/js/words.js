// Numbers, times and names as people read them.

export const count = (number, noun) => `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;

/** A first word that is a name, such as `viewer/ann`, stays as it is. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*:?( |$))/, (letter) => letter.toUpperCase());

export const sentence = (text) => capital(text).replace(/(?<![.!?])$/, '.');

export const fullName = ({ stack, name }) => `${stack}/${name}`;

export const pathOf = ({ stack, name }) => [stack, name].map(encodeURIComponent).join('/');

export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${units[power]}`;
}

export function duration(milliseconds) {
  if (milliseconds < 9950) return `${Number((milliseconds / 1000).toFixed(milliseconds < 100 ? 2 : 1))} s`;
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 60) return `${seconds} s`;
  const [large, unit, small, smallUnit] =
    seconds < 3600 ? [seconds / 60, 'min', seconds % 60, 's'] : [seconds / 3600, 'h', (seconds / 60) % 60, 'min'];
  return `${Math.floor(large)} ${unit}${small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : ''}`;
}

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60000);
  if (minutes < 1) return 'just now';
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${count(Math.floor(minutes / 1440), 'day')} ago`;
}
