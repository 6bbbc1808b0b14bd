// Keyboard shortcuts. Everything is also within reach of Tab.

import { switchTheme } from './theme.js';

const SHORTCUTS = {
  o: () => (location.hash = '#/'),
  r: () => (location.hash = '#/runs'),
  t: switchTheme,
  '/': () => document.querySelector('input[type=search]')?.focus(),
  j: () => step(1),
  k: () => step(-1),
};

/** To the link of the next row, or of the one before. */
function step(by) {
  const links = [...document.querySelectorAll('main tbody td:first-child a')];
  links[Math.max(links.indexOf(document.activeElement) + by, 0)]?.focus();
}

document.addEventListener('keydown', (event) => {
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input, textarea, dialog');
  if (isTaken || !Object.hasOwn(SHORTCUTS, event.key)) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});
